"""Normalisation layers, and the convolution block that uses them."""

import math
from typing import Any, Literal, TypeGuard

import torch
from torch import Tensor, distributed, nn

from anydet.ops.layers import FastConv, derived_conv, is_plainly
from anydet.ops.memo import Memo

Norm = Literal["frozen", "batch", "sync", "group"]


def suitable_norm(pretrained: bool, batch_size: int) -> Norm:
    """Statistics of a few images are noise: keep pretrained ones, or do without."""
    if pretrained:
        return "batch" if batch_size >= 16 else "frozen"
    return "batch" if batch_size >= 8 else "group"


class FrozenNorm(nn.Module):
    """A batch norm that never changes. Once folded, the convolution before it applies it."""

    weight: Tensor
    bias: Tensor
    running_mean: Tensor
    running_var: Tensor

    def __init__(self, channels: int, eps: float = 1e-5) -> None:
        super().__init__()
        self.eps = eps
        self.folded = False
        self._memo: Memo[tuple[Tensor, Tensor]] = Memo()
        self.act: nn.Module = nn.Identity()
        for name, value in (("weight", 1), ("bias", 0), ("running_mean", 0), ("running_var", 1)):
            self.register_buffer(name, torch.full((channels,), float(value)))

    def _factors(self) -> tuple[Tensor, Tensor]:
        scale = self.weight * (self.running_var + self.eps).rsqrt()
        return scale, self.bias - self.running_mean * scale

    def scale_and_shift(self) -> tuple[Tensor, Tensor]:
        """Both [C]. They are computed once, and again after a buffer is loaded into or moved."""
        buffers = self.weight, self.bias, self.running_mean, self.running_var
        return self._memo.get(self._factors, buffers)

    def forward(self, x: Tensor) -> Tensor:
        if not self.folded:
            scale, shift = (part.to(x.dtype)[:, None, None] for part in self.scale_and_shift())
            x = torch.addcmul(shift, x, scale)
        return self.act(x)


class FoldedConv(FastConv):
    """Scales its weights by a frozen norm, which spares two passes over the activations.

    The stored weights stay unscaled, so files and gradients equal those of the unfolded pair.
    """

    norm: tuple[FrozenNorm]  # in a tuple, or the state dict would hold the norm twice

    def _scaled(self) -> tuple[Tensor, Tensor]:
        scale, shift = self.norm[0].scale_and_shift()
        bias = shift if self.bias is None else shift + self.bias * scale
        return self.weight * scale[:, None, None, None], bias

    def forward(self, x: Tensor) -> Tensor:
        return derived_conv(x, self, self._scaled)

    def bake(self) -> None:
        self.weight, self.bias = (nn.Parameter(part.detach(), False) for part in self._scaled())
        super().bake()


def fold(conv: nn.Conv2d, norm: FrozenNorm) -> None:
    """Fold `norm` into `conv`, whose output must go nowhere else."""
    conv.__class__ = FoldedConv
    conv.__dict__["norm"] = (norm,)
    norm.folded = True


class _SumOverRanks(torch.autograd.Function):
    """Every rank's loss depends on the sum, so its gradient is summed over the ranks too."""

    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        distributed.all_reduce(total := values.contiguous().clone())
        return total

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return _SumOverRanks.forward(context, gradient)


class BatchNorm(nn.BatchNorm2d):
    """A batch norm that can leave out padded RoIs, and pool its statistics over all ranks.

    torch's SyncBatchNorm does neither the first nor, on CPUs, the second.
    """

    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor

    def __init__(self, channels: int, eps: float = 1e-5, synced: bool = False) -> None:
        super().__init__(channels, eps)
        self.synced = synced
        self.act: nn.Module = nn.Identity()

    def forward(self, x: Tensor, valid: Tensor | None = None) -> Tensor:
        """Normalise `x` [N, C, h, w] by the statistics of the rows where `valid` [N] is true."""
        pooled = self.synced and distributed.is_available() and distributed.is_initialized()
        if not self.training or (valid is None and not pooled):
            return self.act(super().forward(x))

        def total(values: Tensor) -> Tensor:
            return _SumOverRanks.apply(values) if pooled else values

        values = x.float()
        counted = (values.new_ones(len(x)) if valid is None else valid.float())[:, None]
        count = total(counted.sum() * (x.shape[2] * x.shape[3]))
        mean = total((values.sum((2, 3)) * counted).sum(0)) / count.clamp(min=1)
        centred = values - mean[:, None, None]
        variance = total((centred.square().sum((2, 3)) * counted).sum(0)) / count.clamp(min=1)
        with torch.no_grad():
            momentum = (count > 1).float() * (self.momentum or 0.0)
            self.num_batches_tracked.add_(1)
            self.running_mean.lerp_(mean, momentum)
            self.running_var.lerp_(variance * count / (count - 1).clamp(min=1), momentum)
        # Padding is zeroed: with no valid row, each layer would multiply it by 1 / sqrt(eps).
        scale = self.weight * (variance + self.eps).rsqrt() * counted
        normalised = torch.addcmul(self.bias[:, None, None], centred, scale[..., None, None])
        return self.act(normalised.to(x.dtype))


class GroupNorm(nn.GroupNorm):
    """A group norm for any number of channels, with up to 32 groups."""

    def __init__(self, channels: int, eps: float = 1e-5) -> None:
        groups = math.gcd(32, channels)
        # One channel a group would erase the 1 x 1 maps of a coarse level.
        super().__init__(groups if groups < channels else max(1, groups // 2), channels, eps)
        self.act: nn.Module = nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.act(super().forward(x))


def make_norm(kind: Norm, channels: int, eps: float = 1e-5) -> FrozenNorm | BatchNorm | GroupNorm:
    """Each kind ends in an `act` module, because timm puts activations inside some norms."""
    if kind == "frozen":
        return FrozenNorm(channels, eps)
    if kind == "group":
        return GroupNorm(channels, eps)
    return BatchNorm(channels, eps, synced=kind == "sync")


class ConvBlock(nn.Module):
    """A size-preserving convolution and its optional norm."""

    def __init__(self, inputs: int, outputs: int, kernel: int, norm: Norm | None) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=norm is None)
        self.norm = make_norm(norm, outputs) if norm else nn.Identity()
        nn.init.kaiming_normal_(self.conv.weight, mode="fan_out", nonlinearity="relu")
        if self.conv.bias is not None:
            nn.init.zeros_(self.conv.bias)
        if isinstance(self.norm, FrozenNorm):
            fold(self.conv, self.norm)

    def forward(self, x: Tensor, valid: Tensor | None = None) -> Tensor:
        """[N, inputs, h, w] -> [N, outputs, h, w]; `valid` [N] marks the rows that are real."""
        x = self.conv(x)
        return self.norm(x, valid) if isinstance(self.norm, BatchNorm) else self.norm(x)


def _is_bare(block: nn.Module) -> TypeGuard[ConvBlock]:
    return is_plainly(block, ConvBlock) and type(block.norm) is nn.Identity


class ConvTower(nn.ModuleList):
    """3 x 3 blocks, each followed by a ReLU. The first may have another number of `inputs`."""

    def __init__(
        self, channels: int, depth: int, norm: Norm | None, inputs: int | None = None
    ) -> None:
        widths = [inputs or channels] + [channels] * depth
        super().__init__(ConvBlock(width, channels, 3, norm) for width in widths[:depth])

    def layers(self) -> list[nn.Module]:
        """Each block, or its convolution if that is all it has."""
        return [block.conv if _is_bare(block) else block for block in self]

    def forward(self, x: Tensor, valid: Tensor | None = None) -> Tensor:
        for block in self:
            x = block(x, valid).relu_()
        return x
