"""Common layers as functions that have kernels, and the modules that call them."""

from collections.abc import Callable

from torch import Tensor, nn
from torch.nn import functional

from anydet.ops.dispatch import Op


@Op
def conv2d(x: Tensor, weight: Tensor, bias: Tensor | None, conv: nn.Conv2d) -> Tensor:
    """Convolve `x` [N, C, h, w] with the stride, padding, dilation and groups of `conv`."""
    return nn.Conv2d._conv_forward(conv, x, weight, bias)


@Op
def derived_conv(x: Tensor, conv: nn.Conv2d, derive: Callable[[], tuple[Tensor, Tensor]]) -> Tensor:
    """Run `conv` on `x` with the weight and bias from `derive`, which is cheap to call again."""
    return conv._conv_forward(x, *derive())


@Op
def unpadded_conv(patches: Tensor, conv: nn.Conv2d) -> Tensor:
    """Apply the 3 x 3 weights of `conv` without padding: [N, C, s, s] -> [N, K, s - 2, s - 2]."""
    return functional.conv2d(patches, conv.weight, conv.bias)


@Op
def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`x` [..., C] and `weight` [K, C] -> [..., K]."""
    return functional.linear(x, weight, bias)


@Op
def enlarge(maps: Tensor, size: tuple[int, ...]) -> Tensor:
    """[B, C, h, w] -> [B, C, *size], by the nearest cell."""
    return functional.interpolate(maps, size)


@Op
def attention_kind(x: Tensor, training: bool) -> str:
    """transformers' name of the attention that is fastest on the device of `x`."""
    return "sdpa"


class FastConv(nn.Conv2d):
    """A convolution that runs its device's kernel."""

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return conv2d(input, weight, bias, self)

    def bake(self) -> None:
        """Become a plain convolution, for a model that trains no more."""
        self.__class__ = nn.Conv2d  # type: ignore[assignment]


class FastLinear(nn.Linear):
    """A linear layer that runs its device's kernel."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def is_plainly(module: nn.Module, *kinds: type[nn.Module]) -> bool:
    """Whether a kernel may read the weights of `module` and not call it: no subclass, no hook."""
    return type(module) in kinds and not (module._forward_hooks or module._forward_pre_hooks)
