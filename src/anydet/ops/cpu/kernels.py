"""What a CPU runs in place of the plain functions, unless a compiler is tracing them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torchvision
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks
from torch.utils.checkpoint import checkpoint

from anydet.ops.bins import weighted_rows
from anydet.ops.cpu.convolution import fastest_conv, is_plain_3x3
from anydet.ops.cpu.products import OneDnnLinear, goes_to_onednn
from anydet.ops.cpu.sparse_tower import sparse_tower
from anydet.ops.cpu.weighted_rows import WeightedRows
from anydet.ops.dispatch import split_alike
from anydet.ops.feature_table import cell_rows
from anydet.ops.heads import ReluStack, outputs_at, roi_by_roi, upsampled_logits
from anydet.ops.layers import (
    FastConv,
    attention_kind,
    conv2d,
    derived_conv,
    is_plainly,
    linear,
    unpadded_conv,
)
from anydet.ops.losses import softplus
from anydet.ops.nms import survivors

_BOX_ROIS_AT_ONCE, _MASK_ROIS_AT_ONCE = 512, 16

conv2d.kernel("cpu")(fastest_conv)


@linear.kernel("cpu")
def _by_onednn(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if x.ndim == 2 and goes_to_onednn(x):
        return OneDnnLinear.apply(x, weight, bias)
    return linear.plain(x, weight, bias)


@derived_conv.kernel("cpu")
def _derived_again(
    x: Tensor, conv: nn.Conv2d, derive: Callable[[], tuple[Tensor, Tensor]]
) -> Tensor:
    """The backward pass derives the weight again, or a step would hold the backbone twice."""
    weight, bias = derive()
    if not weight.requires_grad:
        return conv._conv_forward(x, weight, bias)
    derived = id(weight)
    with saved_tensors_hooks(
        lambda saved: None if id(saved) == derived else saved,
        lambda saved: derive()[0] if saved is None else saved,
    ):
        return conv._conv_forward(x, weight, bias)


@unpadded_conv.kernel("cpu")
def _patch_as_row(patches: Tensor, conv: nn.Conv2d) -> Tensor:
    """On patches of the kernel's own size it is a linear layer, which is several times faster."""
    if patches.shape[2:] != conv.kernel_size:
        return unpadded_conv.plain(patches, conv)
    rows, weight = (each.permute(0, 2, 3, 1).flatten(1) for each in (patches, conv.weight))
    return linear(rows, weight, conv.bias)[:, :, None, None]


@attention_kind.kernel("cpu")
def _unfused_in_16_bits(x: Tensor, training: bool) -> str:
    """In 16 bits, plain attention trains two or three times as fast as the fused one."""
    return "eager" if training and torch.is_autocast_enabled("cpu") else "sdpa"


@weighted_rows.kernel("cpu")
def _with_own_gradient(table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    if table.requires_grad and not weights.requires_grad:
        return WeightedRows.apply(table, rows, weights)
    return weighted_rows.plain(table, rows, weights)


@softplus.kernel("cpu")
def _log_of_exp(logits: Tensor) -> Tensor:
    """Within 1e-7 of torch's own kernel, which takes up to four times as long."""
    if torch.is_grad_enabled():
        return softplus.plain(logits)
    # Past the limit, the logarithm rounds to the logit itself.
    return logits.clamp(max=20).exp_().add_(1).log_().clamp_(min=logits)


@survivors.kernel("cpu")
def _row_by_row(boxes: Tensor, valid: Tensor, threshold: float, fixed_shapes: bool) -> Tensor:
    """The work of one call is quadratic in its boxes, and a call costs no wait."""
    if fixed_shapes:
        return survivors.plain(boxes, valid, threshold, fixed_shapes)
    alive = torch.zeros_like(valid)
    for row in range(len(boxes)):
        slots = valid[row].nonzero()[:, 0]
        kept = torchvision.ops.nms(boxes[row, slots], -slots.float(), threshold)
        alive[row, slots[kept]] = True
    return alive


@outputs_at.kernel("cpu")
def _around_wanted(
    levels: list[Tensor], head: nn.Module, wanted: Tensor, fixed_shapes: bool
) -> Tensor:
    """Only a head of convolutions alone can skip cells. A norm, for one, reads them all."""
    convs: list[Any] = head.stacked_layers() if isinstance(head, ReluStack) else []
    skips = all(is_plainly(conv, nn.Conv2d, FastConv) and is_plain_3x3(conv) for conv in convs)
    if convs and skips and not fixed_shapes:
        areas = [level.shape[2] * level.shape[3] for level in levels]
        cells = wanted.unflatten(1, (sum(areas), -1)).any(2).split(areas, 1)
        if per_level := sparse_tower(levels, cells, convs):
            return torch.cat(per_level, 1).view(*wanted.shape, -1)
    return outputs_at.plain(levels, head, wanted, fixed_shapes)


@roi_by_roi.kernel("cpu")
def _in_parts(
    rois: Tensor, valid: Tensor, head: Callable[[Tensor, Tensor], tuple[Tensor, ...]]
) -> tuple[Tensor, ...]:
    if torch.is_grad_enabled():
        return head(rois, valid)
    parts = [head(*part) for part in split_alike(_BOX_ROIS_AT_ONCE, rois, valid, dim=1)]
    return tuple(torch.cat(field, 1) for field in zip(*parts, strict=True))


def _doubles_each_cell(layer: Any) -> bool:
    if not is_plainly(layer, nn.ConvTranspose2d) or layer.bias is None:
        return False
    unpadded = layer.padding == layer.output_padding == (0, 0) and layer.dilation == (1, 1)
    return unpadded and layer.kernel_size == layer.stride == (2, 2) and layer.groups == 1


@upsampled_logits.kernel("cpu")
def _cell_by_cell(maps: Tensor, upsample: Any, weights: Tensor, labels: Tensor) -> Tensor:
    """Windows that do not overlap are a linear layer to each cell's 2 x 2 pixels, and faster so."""
    if not _doubles_each_cell(upsample):
        return upsampled_logits.plain(maps, upsample, weights, labels)
    weight, bias = upsample.weight.permute(2, 3, 1, 0).flatten(0, 2), upsample.bias

    def logits(maps: Tensor, labels: Tensor) -> Tensor:
        pixels = linear(cell_rows(maps), weight, bias.repeat(4)).relu_()
        classes = weights.index_select(0, labels)[:, None]
        return torch.bmm(classes, pixels.view(len(maps), -1, len(bias)).mT)

    parts, (height, width) = split_alike(_MASK_ROIS_AT_ONCE, maps, labels), maps.shape[2:]
    if len(parts) > 1 and maps.requires_grad:
        # The enlarged maps are as big as all the tower's together, so they are computed again.
        logits = partial(checkpoint, logits, use_reentrant=False, preserve_rng_state=False)
    cells = torch.cat([logits(*part) for part in parts]).view(-1, height, width, 2, 2)
    return cells.transpose(2, 3).reshape(-1, 2 * height, 2 * width)
