"""torchvision's R50-FPN detectors and ours with the same random weights, and inputs for both."""

from typing import Any, NamedTuple

import torch
import torchvision
from torch import Tensor, nn
from torch.nn import functional
from torch.utils._pytree import tree_map_only
from torchvision.models import detection
from torchvision.models.detection.backbone_utils import _resnet_fpn_extractor
from torchvision.models.detection.keypoint_rcnn import KeypointRCNNPredictor
from torchvision.ops.feature_pyramid_network import LastLevelP6P7

from anydet.models.base import Model, ModelSettings
from anydet.models.registry import build_model
from anydet.structures import DetectionBatch, Targets
from anydet.training.freezing import frozen_parameters, set_trainable
from anydet.weights.torchvision_weights import convert_state
from anydet_runtime.skeleton import COCO_PERSON, VISIBLE
from anydet_runtime.structures import LabelMap

TEST_CANVAS = (128, 160)  # torchvision resizes any other at test time, though not in training
CLASSES = LabelMap(tuple(f"class {n}" for n in range(80)), tuple(range(80)), COCO_PERSON)
_TRAINED_STAGES = 3
RCNNS = {"maskrcnn": detection.MaskRCNN, "keypointrcnn": detection.KeypointRCNN}


class Pair(NamedTuple):
    """torchvision's detector and ours, with the same weights."""

    theirs: nn.Module
    ours: Model


class Inputs(NamedTuple):
    """One batch, in the form of each side."""

    images: list[Tensor]  # [3, H, W] float32, 0 to 1
    targets: list[dict[str, Tensor]]
    batch: DetectionBatch


def random_inputs(count: int, canvas: tuple[int, int], objects: int, device: Any) -> Inputs:
    """`count` images of smooth noise, with `objects` rectangles each.

    A mask fills its box, and keypoints are scattered in it.
    """
    random = torch.Generator().manual_seed(0)
    coarse = torch.rand(count, 3, canvas[0] // 8, canvas[1] // 8, generator=random)
    images = (functional.interpolate(coarse, canvas, mode="bilinear") * 255).to(torch.uint8)
    slots, extent = (count, objects), torch.tensor(canvas[::-1])
    corners = torch.rand(*slots, 2, generator=random) * 0.6 * extent
    sides = (0.08 + 0.3 * torch.rand(*slots, 2, generator=random)) * extent
    boxes, valid = torch.cat((corners, corners + sides), -1), torch.ones(slots, dtype=torch.bool)
    labels = torch.randint(len(CLASSES), slots, generator=random)
    patches = torch.full((*slots, 112, 112), 255, dtype=torch.uint8)
    targets = Targets(boxes, labels, valid, torch.arange(count), patches, valid)
    shares = torch.rand(*slots, len(COCO_PERSON), 2, generator=random)
    keypoints = functional.pad(shares, (0, 1), value=VISIBLE)
    targets = targets._replace(keypoints=keypoints, has_keypoints=valid)
    pixels = images.contiguous(memory_format=torch.channels_last)
    batch = DetectionBatch(pixels, torch.tensor([canvas] * count), torch.arange(count), targets)

    x1, y1, x2, y2 = boxes[..., None, None].unbind(2)
    x, y = torch.arange(canvas[1]), torch.arange(canvas[0])[:, None]
    bitmaps = (((x >= x1) & (x < x2)) & ((y >= y1) & (y < y2))).to(torch.uint8)
    points = functional.pad(corners[:, :, None] + shares * sides[:, :, None], (0, 1), value=VISIBLE)
    fields = {"boxes": boxes, "labels": labels + 1, "masks": bitmaps, "keypoints": points}
    theirs = [{name: field[n] for name, field in fields.items()} for n in range(count)]
    inputs = Inputs(list(images / 255), theirs, batch)
    return tree_map_only(Tensor, lambda tensor: tensor.to(device), inputs)


def _torchvision_model(architecture: str, **arguments: Any) -> Any:
    resnet = torchvision.models.resnet50(norm_layer=torchvision.ops.FrozenBatchNorm2d)
    arguments |= {"num_classes": len(CLASSES) + 1, "_skip_resize": True, "min_size": TEST_CANVAS[0]}
    if rcnn := RCNNS.get(architecture):
        return rcnn(_resnet_fpn_extractor(resnet, _TRAINED_STAGES), **arguments)
    backbone = _resnet_fpn_extractor(resnet, _TRAINED_STAGES, [2, 3, 4], LastLevelP6P7(256, 256))
    model = detection.RetinaNet(backbone, detections_per_img=100, **arguments)
    # torchvision would report class 0, which is our background.
    nn.init.constant_(model.head.classification_head.cls_logits.bias[:: len(CLASSES) + 1], -100)
    return model


@torch.no_grad()
def _scale_weights(model: nn.Module) -> None:
    """Give each layer's output a set deviation. With frozen norms, fresh weights would overflow."""
    pending = {}
    for name, module in model.named_modules():
        if isinstance(module, nn.Conv2d | nn.ConvTranspose2d | nn.Linear):
            # Box deltas and residual branches are small in a trained model.
            pending[module] = 0.2 if "bbox" in name or name.endswith("conv3") else 1.0

    def scale(module: Any, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        if module not in pending:
            return output
        bias = module.forward(torch.zeros_like(inputs[0][:1]))
        factor = pending.pop(module) / (output - bias).std()
        module.weight.mul_(factor)
        return (output - bias) * factor + bias

    hooks = [module.register_forward_hook(scale) for module in pending]
    model.eval()(random_inputs(1, TEST_CANVAS, 1, "cpu").images)
    for hook in hooks:
        hook.remove()


def to_channels_last(model: nn.Module) -> nn.Module:
    """Speed up one of torchvision's detectors. Its keypoint loss takes only contiguous logits."""
    for module in model.modules():
        if isinstance(module, KeypointRCNNPredictor):
            module.register_forward_hook(lambda _, __, logits: logits.contiguous())
    return model.to(memory_format=torch.channels_last)


def make_pair(settings: ModelSettings, device: Any, **torchvision_arguments: Any) -> Pair:
    """Both are channels-last, with frozen norms and three stages that train."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        theirs = _torchvision_model(settings.architecture, **torchvision_arguments)
        _scale_weights(theirs)
        ours = build_model(settings, CLASSES)
    ours.load_state_dict(convert_state(theirs.state_dict())[0])
    set_trainable(ours, frozen_parameters(ours, _TRAINED_STAGES), False)
    return Pair(to_channels_last(theirs).to(device).train(), ours.to(device).train())
