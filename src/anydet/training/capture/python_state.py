"""The Python values of a model, which a graph takes as constants."""

from itertools import chain
from operator import is_

from torch import nn
from torch.nn.modules import module as torch_modules

_HOOKS = ("forward_pre_hooks", "forward_hooks", "backward_pre_hooks", "backward_hooks")


def hooks_of(model: nn.Module) -> list[dict]:
    """The tables of the hooks that run with a model's modules, the global ones included."""
    own = [getattr(module, f"_{kind}") for module in model.modules() for kind in _HOOKS]
    return own + [getattr(torch_modules, f"_global_{kind}") for kind in _HOOKS]


class PythonState:
    """A snapshot of the attributes of a model's modules, and of which tensors they hold."""

    def __init__(self, model: nn.Module) -> None:
        self._tables: list[dict] = []
        for module in model.modules():
            self._tables += [vars(module), module._modules, module._parameters, module._buffers]
        self._copies = [dict(table) for table in self._tables]
        self._objects = self._all_objects()
        self._parameters, self._buffers = list(model.parameters()), list(model.buffers())
        self._numbers = self._all_numbers()

    def _all_objects(self) -> list[object]:
        return list(chain.from_iterable(map(dict.values, self._tables)))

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
        for table, copy in zip(self._tables, self._copies, strict=True):
            table.clear()
            table.update(copy)
