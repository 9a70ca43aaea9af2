"""SAM 2, prompted with boxes: transformers' network, without the work that a box has no use for."""

from pathlib import Path
from types import MethodType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from anydet.models.detr_family import library
from anydet_runtime.errors import UserError, first_line

_MEAN, _STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)  # ImageNet's, from 0 to 255


class Encoding(NamedTuple):
    """An image as the decoder reads it. A cell is 16 pixels of the network's input."""

    quarters: Tensor  # [1, C / 8, 4G, 4G]
    halves: Tensor  # [1, C / 4, 2G, 2G]
    cells: Tensor  # [1, C, G, G]


class MaskLogits(NamedTuple):
    """SAM's answer to one box."""

    logits: Tensor  # [h, w]
    window: Tensor  # [4] the corners that they cover, as shares of the image
    score: Tensor  # [] the IoU that SAM expects with the true mask


def _attend(layer: Any, hidden_states: Tensor, **_: Any) -> Tensor:
    """Hiera's attention on [B, H, W, C].

    transformers' own also works out every attention weight, and drops them.
    """
    batch, height, width, _channels = hidden_states.shape
    heads = layer.num_attention_heads
    query, key, value = layer.qkv(hidden_states).chunk(3, -1)
    if layer.query_stride:
        query = functional.max_pool2d(query.permute(0, 3, 1, 2), layer.query_stride)
        query = query.permute(0, 2, 3, 1)
        height, width = query.shape[1:3]
    split = (x.flatten(1, 2).unflatten(2, (heads, -1)).transpose(1, 2) for x in (query, key, value))
    attended = functional.scaled_dot_product_attention(*split).transpose(1, 2)
    return layer.proj(attended.reshape(batch, height, width, -1))


class Sam(nn.Module):
    """The `Sam2Model` whose files are in `folder`.

    With `fixed_shapes`, every mask covers the whole image.
    """

    def __init__(self, folder: Path, dtype: torch.dtype, fixed_shapes: bool = False) -> None:
        super().__init__()
        kind = library.import_transformers().Sam2Model
        try:
            with library.quietly():
                network, loading = kind.from_pretrained(
                    folder, dtype=torch.float32, output_loading_info=True
                )
        except Exception as error:  # readers raise whatever the damage leads them to
            raise UserError(f"{folder} cannot be loaded as SAM 2: {first_line(error)}.") from error
        if missing := loading["missing_keys"]:
            raise UserError(f"{folder} is not a whole SAM 2: it lacks {min(missing)}.")
        self.network, self.dtype, self.fixed_shapes = network, dtype, fixed_shapes
        self.side: int = network.prompt_encoder.input_image_size
        for block in network.vision_encoder.backbone.blocks:
            block.attn.forward = MethodType(_attend, block.attn)
        # Positions stay in float32, since bfloat16 would move a box by up to four pixels.
        self.positions = nn.Buffer(network.get_image_wide_positional_embeddings().to(dtype))
        self.mean, self.std = (nn.Buffer(torch.tensor(x)[:, None, None]) for x in (_MEAN, _STD))
        for part in (network.vision_encoder, network.mask_decoder):
            part.to(dtype, memory_format=torch.channels_last)

    def encode(self, pixels: Tensor) -> Encoding:
        """uint8 [3, side, side]."""
        network, decoder = self.network, self.network.mask_decoder
        image = ((pixels - self.mean) / self.std)[None].to(self.dtype)
        quarters, halves, cells = network.vision_encoder(image).fpn_hidden_states
        unprompted = network.no_memory_embedding + network.prompt_encoder.no_mask_embed.weight
        cells = cells + unprompted.view(1, -1, 1, 1).to(self.dtype)
        return Encoding(decoder.conv_s0(quarters), decoder.conv_s1(halves), cells)

    def _upscaled(self, encoding: Encoding, cells: Tensor, window: list[int]) -> Tensor:
        """A `window` of one prompt's `cells` [1, C, G, G], at four times their resolution."""
        decoder, (left, top, right, bottom) = self.network.mask_decoder, window

        def part(features: Tensor, n: int) -> Tensor:
            return features[..., n * top : n * bottom, n * left : n * right]

        halves = decoder.upscale_conv1(part(cells, 1)) + part(encoding.halves, 2)
        halves = decoder.activation(decoder.upscale_layer_norm(halves))
        return decoder.activation(decoder.upscale_conv2(halves) + part(encoding.quarters, 4))

    def decode(self, encoding: Encoding, boxes: Tensor) -> list[MaskLogits]:
        """For `boxes` [P, 4] on the host: corners, as shares of the image.

        Upscaling works on each cell by itself, so only those around a box take part.
        """
        decoder, count, grid = self.network.mask_decoder, len(boxes), encoding.cells.shape[-1]
        corners = (boxes * self.side)[None].to(self.mean.device)
        prompts = self.network.prompt_encoder(None, None, corners, None)[0][0].to(self.dtype)
        asked = decoder.obj_score_token, decoder.iou_token, decoder.mask_tokens
        tokens = torch.cat([each.weight for each in asked]).expand(count, -1, -1)
        tokens, cells = decoder.transformer(
            torch.cat((tokens, prompts), 1)[:, None],
            encoding.cells.expand(count, -1, -1, -1),
            self.positions,
            None,
        )
        # The first of SAM's masks is the one for a prompt that is not ambiguous.
        scores = decoder.iou_prediction_head(tokens[:, 0, 1])[:, 0].float()
        kernels = decoder.output_hypernetworks_mlps[0](tokens[:, 0, 2]).float()  # [P, C / 8]
        cells = cells.unflatten(2, (grid, grid)).permute(0, 1, 4, 2, 3)
        starts, ends = (boxes * grid).chunk(2, 1)
        reach = grid if self.fixed_shapes else 0.25  # of a cell; interpolation reads one logit more
        windows = torch.cat(((starts - reach).floor(), (ends + reach).ceil()), 1).clamp(0, grid)
        answers = []
        for n, window in enumerate(windows):
            features = self._upscaled(encoding, cells[n], window.int().tolist())[0]
            logits = features.permute(1, 2, 0).float() @ kernels[n]
            answers.append(MaskLogits(logits, window / grid, scores[n]))
        return answers
