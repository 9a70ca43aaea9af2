"""Names for code: models, their parts, label formats and datasets, whether built in or a user's.

A checkpoint or an export holds such a name, and never a module to import. The name is found if
its module has been imported, or if an installed package has an entry point for it.
"""

import sys
from collections.abc import Iterable
from importlib import import_module, metadata
from pathlib import Path
from typing import Any, Generic, TypeVar

from anydet_runtime.errors import UserError, first_line, suggestion

T = TypeVar("T")
Registered = dict[str, dict[str, Any]]  # by the group of entry points, then by name
_REGISTERED: Registered = {}


def everything_registered() -> Registered:
    """What this process has registered, for one that has not run its notebook or its script."""
    return {group: dict(items) for group, items in _REGISTERED.items()}


def register_again(registered: Registered) -> None:
    """Take over what another process has registered."""
    for group, items in registered.items():
        _REGISTERED.setdefault(group, {}).update(items)


def is_built_in(module: str) -> bool:
    """Whether a module is one of anydet's own."""
    return module.startswith("anydet.")


def search_working_folder() -> None:
    """Let a config name modules in the working folder, as a script there could."""
    if (folder := str(Path.cwd())) not in sys.path:
        sys.path.append(folder)


def import_modules(names: Iterable[str]) -> None:
    """Import the modules that `imports=[...]` lists, so that they register their names."""
    for name in names:
        search_working_folder()
        try:
            import_module(name)
        except (ImportError, ValueError, TypeError) as error:
            raise UserError(
                f"imports: {name} cannot be imported: {first_line(error)}. Install its package, "
                "or run from the folder that holds it."
            ) from error


class Registry(Generic[T]):
    """The things of one kind, by name.

    Args:
        key: the config key that takes these names
        group: the group of the entry points that provide more of them
        built_in: our own modules, which register theirs when imported
    """

    def __init__(self, key: str, group: str, built_in: Iterable[str]) -> None:
        self.key, self.group, self._built_in = key, group, tuple(built_in)
        self._items: dict[str, T] = _REGISTERED.setdefault(group, {})

    def add(self, name: str, item: T) -> None:
        """A name may be given again, as it is when a notebook's cell is run twice."""
        self._items[name] = item

    def entry_points(self) -> dict[str, metadata.EntryPoint]:
        """What installed packages offer. Listing them imports nothing."""
        return {entry.name: entry for entry in metadata.entry_points(group=self.group)}

    def _load(self, entry: metadata.EntryPoint) -> None:
        try:
            entry.load()
        except Exception as error:  # whatever another package's import raises
            raise UserError(
                f"{self.key}={entry.name} comes from {entry.value}, which cannot be imported: "
                f"{first_line(error)}. Repair or uninstall that package."
            ) from error

    def registered(self) -> dict[str, T]:
        """The built-in things, and those of the modules that have been imported."""
        for module in self._built_in:
            import_module(module)
        return dict(self._items)

    def everything(self) -> dict[str, T]:
        """The registered things, after importing those of every installed package."""
        for name, entry in self.entry_points().items():
            if name not in self.registered():
                self._load(entry)
        return self.registered()

    def find(self, name: str) -> T | None:
        """The thing of this name. At most its own entry point is imported."""
        if name not in self.registered() and (entry := self.entry_points().get(name)):
            self._load(entry)
        return self._items.get(name)

    def get(self, name: object) -> T:
        """The thing of this name, which the user has given."""
        if item := self.find(str(name)):
            return item
        raise self.unknown(name)

    def unknown(self, name: object, others: Iterable[str] = ()) -> UserError:
        """The error for a name that `find` lacks. `others` are further values of the key."""
        names = [*others, *sorted({*self.registered(), *self.entry_points()})]
        return UserError(
            f"{self.key}={name} is unknown.{suggestion(str(name), names)} Use {', '.join(names)}; "
            "or install the package that has it, or name its module in imports=[...]."
        )
