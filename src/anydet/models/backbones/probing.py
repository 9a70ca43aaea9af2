"""Learning a timm network's structure from one traced pass, so that any family works."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from anydet_runtime.errors import first_line, is_out_of_memory


class WrongSize(Exception):
    """The network does not take an image of the probe's size."""


def _edges(outputs: Sequence[Tensor], seen: set[Any]) -> Iterator[Any]:
    """Yield an autograd node once per use, without descending into the nodes in `seen`."""
    pending: list[Any] = [output.grad_fn for output in outputs]
    while pending:
        node = pending.pop()
        if node is not None:
            yield node
            if node not in seen:
                seen.add(node)
                pending += [parent for parent, _ in node.next_functions]


@torch.inference_mode(False)
@torch.enable_grad()
def probe(network: nn.Module, side: int) -> tuple[list[list[str]], dict[str, str]]:
    """Run `network`, whose parameters all take gradients, on one square image.

    Returns, for each output, the names of the parameters that no earlier output depends on; and,
    for each batch norm that is the only reader of a plain convolution, that convolution's name.
    """
    producers: dict[Any, str] = {}
    inputs: dict[str, Any] = {}
    calls: Counter[nn.Module] = Counter()
    names = {module: name for name, module in network.named_modules()}

    def after_conv(module: nn.Module, _: Any, output: Tensor) -> None:
        calls[module] += 1
        producers[output.grad_fn] = names[module]

    def before_norm(module: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        calls[module] += 1
        inputs[names[module]] = arguments[0].grad_fn

    hooks = [m.register_forward_hook(after_conv) for m in names if type(m) is nn.Conv2d]
    hooks += [
        m.register_forward_pre_hook(before_norm) for m in names if isinstance(m, nn.BatchNorm2d)
    ]
    try:
        outputs = network.eval()(torch.zeros(1, 3, side, side))
    except (RuntimeError, AssertionError) as error:
        if is_out_of_memory(error):
            raise
        raise WrongSize(first_line(error)) from error
    network.train()
    for hook in hooks:
        hook.remove()

    parameter_names = {parameter: name for name, parameter in network.named_parameters()}
    seen: set[Any] = set()
    uses: Counter[Any] = Counter()
    stages = []
    for output in [outputs] if isinstance(outputs, Tensor) else outputs:
        nodes = list(_edges([output], seen))
        leaves = [node for node in dict.fromkeys(nodes) if hasattr(node, "variable")]
        stages.append([parameter_names[leaf.variable] for leaf in leaves if leaf not in uses])
        uses.update(nodes)
    called_once = {names[module] for module, count in calls.items() if count == 1}
    pairs = {
        norm: producers[node]
        for norm, node in inputs.items()
        if node in producers and uses[node] == 1 and {norm, producers[node]} <= called_once
    }
    return stages, pairs
