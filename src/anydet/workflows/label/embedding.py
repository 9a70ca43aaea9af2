"""What an ImageNet network sees in an image, as a vector."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch.nn import functional

from anydet.hardware.selection import Hardware
from anydet.models.backbones.timm_networks import (
    PixelNormalizer,
    PretrainedUnavailable,
    create_network,
)
from anydet.weights.backbones import check_hub
from anydet_runtime.errors import UserError, first_line

NETWORK = "resnet18.a1_in1k"  # the small models' backbone, so one download serves both
SIZE = 128, 128
BATCH_SIZE = 16


def as_input(image: Image.Image) -> Image.Image:
    """The whole image at `SIZE`, since a crop would hide what lies at its edges."""
    return image.resize(SIZE, Image.Resampling.BILINEAR, reducing_gap=2)


class Embedder:
    """The network, on its device."""

    def __init__(self, hardware: Hardware) -> None:
        try:
            check_hub(NETWORK)
            network = create_network(NETWORK, pretrained=True, num_classes=0)
        except PretrainedUnavailable as error:
            raise UserError(
                f"make=selection needs timm/{NETWORK} from the Hugging Face Hub: "
                f"{first_line(error.__cause__ or error)}. Check the network, or copy it into this "
                f"machine's Hugging Face cache after `hf download timm/{NETWORK}` on another."
            ) from error
        layers = torch.nn.Sequential(PixelNormalizer(network.pretrained_cfg), network).eval()
        self._network, self._hardware = layers.to(hardware.device), hardware
        self._precision = hardware.backend.precision_plugin(hardware.precision, hardware.index)

    @torch.no_grad()
    def __call__(self, inputs: Sequence[Image.Image]) -> np.ndarray:
        """float32 [N, 512] unit vectors, for up to `BATCH_SIZE` results of `as_input`."""
        pixels = np.zeros((BATCH_SIZE, *SIZE, 3), np.uint8)  # one shape, which compiles once
        pixels[: len(inputs)] = [np.asarray(image) for image in inputs]
        batch = torch.from_numpy(pixels).to(self._hardware.device).permute(0, 3, 1, 2)
        with self._hardware.kernel_settings(), self._precision.forward_context():
            features = self._network(batch)
        self._hardware.backend.finish_step()
        return functional.normalize(features.cpu().float()).numpy()[: len(inputs)]
