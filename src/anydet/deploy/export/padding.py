"""Hiding an export's extra padding from its network.

A checkpoint puts each image on the smallest canvas that holds it, while an export has one canvas
for all. Padding is not neutral: it enters the statistics of group norms and of pooled attention,
and convolutions carry it back into the image. So the graph works out each image's own canvas from
`sizes`, and those operators read nothing beyond it. The anchors there take no proposal's place.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from anydet.structures import Batch, DetectionBatch
from anydet_runtime.preprocessing import Preprocessing, landscape_canvases
from anydet_runtime.structures import Size

_STRIDES = tuple(2**level for level in range(9))
# What these layers give beyond an image's canvas: no score, and a box that clipping makes empty.
_BEYOND = {"rpn.objectness": -1e4, "rpn.deltas": 1e4, "class_head.output": -1e4}


def own_canvases(sizes: Tensor, rules: Preprocessing) -> Tensor:
    """Resized images' `sizes` [B, 2] -> the canvas [B, 2] that `canvas_for` gives each, as floats.

    An input that is smaller than any resized image is a square part of a crowded one.
    """
    sides = sizes.float()
    short, long = sides.amin(1, keepdim=True), sides.amax(1, keepdim=True)
    chosen = ((long / 32).ceil() * 32).expand(-1, 2)
    is_whole = (short >= rules.min_size) | (long >= rules.long_side)
    for canvas in reversed(landscape_canvases(rules, 1.0)):
        holds = is_whole & (short <= canvas[0]) & (long <= canvas[1])
        chosen = torch.where(holds, sides.new_tensor(canvas), chosen)
    return torch.where(sides[:, :1] <= sides[:, 1:], chosen, chosen.flip(1))


class _Within(TorchFunctionMode):
    """Confines the operators on the feature maps of a `canvas` to each image's `extents` [B, 2]."""

    def __init__(self, model: nn.Module, canvas: Size, extents: Tensor) -> None:
        super().__init__()
        layers = (each for each in model.named_modules() if each[0] in _BEYOND)
        self._beyond = {id(layer.weight): _BEYOND[name] for name, layer in layers}
        self._extents = extents
        self._strides = {(-(-canvas[0] // s), -(-canvas[1] // s)): s for s in _STRIDES}
        self._masks: dict[tuple[int, ...], Tensor] = {}

    def _mask(self, x: Any) -> Tensor | None:
        """1 within the extents and 0 beyond, [N, 1, h, w]. None unless `x` is a feature map."""
        if not isinstance(x, Tensor) or x.ndim != 4 or not isinstance(x.shape[0], int):
            return None
        (count, _, height, width), images = x.shape, len(self._extents)
        if count not in (images, 2 * images) or (height, width) not in self._strides:
            return None
        if (count, height, width) not in self._masks:
            cells = self._extents.repeat(count // images, 1) / self._strides[height, width]
            rows = (cells[:, :1] - torch.arange(height)).relu().sign()
            columns = (cells[:, 1:] - torch.arange(width)).relu().sign()
            self._masks[count, height, width] = rows[:, None, :, None] * columns[:, None, None, :]
        return self._masks[count, height, width]

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        reads_around = function in (functional.conv2d, functional.group_norm)
        mask = self._mask(args[0]) if reads_around or _pools_the_map(function, args) else None
        if mask is None:
            return function(*args, **kwargs)
        x, *rest = args
        if function is functional.group_norm:
            return _group_norm(mask, *args, **kwargs)
        if function is not functional.conv2d:
            return function(x * (mask / mask.mean((2, 3), True)), *rest, **kwargs)
        weight = rest[0]
        output = function(x if weight.shape[2:] == (1, 1) else x * mask, *rest, **kwargs)
        if id(weight) in self._beyond:
            return output * mask + (1 - mask) * self._beyond[id(weight)]
        return output


def _pools_the_map(function: Callable[..., Any], args: Any) -> bool:
    if function is Tensor.mean:
        return len(args) > 1 and args[1] in ((2, 3), (-2, -1))
    return function is functional.adaptive_avg_pool2d and args[1] in (1, (1, 1))


def _group_norm(
    mask: Tensor, x: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    """A group norm of `x` [N, C, h, w] with the statistics of the cells in `mask` [N, 1, h, w]."""
    share = mask.mean((2, 3), True)

    def group_means(values: Tensor) -> Tensor:
        by_channel = (values * mask).mean((2, 3), True) / share
        grouped = by_channel.view(len(x), groups, -1)
        return grouped.mean(2, True).expand_as(grouped).reshape(by_channel.shape)

    centred = x - group_means(x)
    scale = (group_means(centred.square()) + eps).rsqrt()
    scaled = centred * (scale if weight is None else scale * weight[:, None, None])
    return scaled if bias is None else scaled + bias[:, None, None]


def padding_hidden(
    model: nn.Module, batch: Batch, rules: Preprocessing | None
) -> AbstractContextManager[Any]:
    """Within this, `model` sees `batch` on the canvases of `rules`. None changes nothing."""
    if rules is None or not isinstance(batch, DetectionBatch):
        return nullcontext()
    _, _, height, width = batch.images.shape
    return _Within(model, (height, width), own_canvases(batch.sizes, rules))
