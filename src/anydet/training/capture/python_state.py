"""The Python values of a model, which a graph takes as constants."""

from collections.abc import Iterable, Iterator
from itertools import chain
from operator import is_

from torch import Tensor, nn
from torch.nn.modules import module as torch_modules

_HOOKS = ("forward_pre_hooks", "forward_hooks", "backward_pre_hooks", "backward_hooks")
_LIBRARIES = {"anydet", "timm", "torch", "torchvision", "transformers"}
_DEPTH = 3  # of the containers and objects that are followed from a user's module


def hooks_of(model: nn.Module) -> list[dict]:
    """The tables of the hooks that run with a model's modules, the global ones included."""
    own = [getattr(module, f"_{kind}") for module in model.modules() for kind in _HOOKS]
    return own + [getattr(torch_modules, f"_global_{kind}") for kind in _HOOKS]


def _containers_in(value: object, depth: int) -> Iterator[dict | list]:
    """The dicts and lists that `value` is or holds. An object counts as its attributes."""
    if not depth or callable(value) or isinstance(value, Tensor):
        return
    container = value if isinstance(value, dict | list) else getattr(value, "__dict__", None)
    if isinstance(container, dict | list):
        yield container
        for item in _items(container):
            yield from _containers_in(item, depth - 1)


def _items(container: dict | list) -> Iterable[object]:
    """A view that follows later changes."""
    return container.values() if isinstance(container, dict) else container


class PythonState:
    """A snapshot of the attributes of a model's modules, and of which tensors they hold."""

    def __init__(self, model: nn.Module) -> None:
        self._containers: list[dict | list] = []
        for module in model.modules():
            self._containers += [vars(module), module._modules, module._parameters, module._buffers]
            if type(module).__module__.partition(".")[0] not in _LIBRARIES:
                for value in vars(module).values():
                    self._containers += _containers_in(value, _DEPTH)
        self._copies = [container.copy() for container in self._containers]
        self._views = [_items(container) for container in self._containers]
        self._objects = self._all_objects()
        self._parameters, self._buffers = list(model.parameters()), list(model.buffers())
        self._numbers = self._all_numbers()

    def _all_objects(self) -> list[object]:
        return list(chain.from_iterable(self._views))

    def _all_numbers(self) -> list[object]:
        # A frozen norm caches factors that it has computed from its buffers.
        places = [(p.data_ptr(), p.requires_grad) for p in self._parameters]
        return [*places, *((buffer.data_ptr(), buffer._version) for buffer in self._buffers)]

    def has_other_objects(self) -> bool:
        """Whether an attribute has been added or assigned to since."""
        objects = self._all_objects()
        return len(objects) != len(self._objects) or not all(map(is_, objects, self._objects))

    def has_changed(self) -> bool:
        """That, or whether a weight has been moved, frozen or released, or a buffer written to."""
        return self.has_other_objects() or self._all_numbers() != self._numbers

    def restore(self) -> None:
        """Put the attributes back."""
        for container, copy in zip(self._containers, self._copies, strict=True):
            container.clear()
            if isinstance(container, dict):
                container.update(copy)
            else:
                container.extend(copy)
