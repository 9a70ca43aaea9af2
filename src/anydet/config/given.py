"""Which keys a user has given, as against those that are left at anydet's defaults."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.default_element import GroupDefault
from omegaconf import OmegaConf

from anydet.base.nested import flatten
from anydet.config.hydra_errors import CONF
from anydet.config.overrides import key_of


@dataclass(frozen=True)
class Given:
    """The keys and groups that overrides, recipes and a user's own files set, to any value."""

    names: frozenset[str] = frozenset()

    def __contains__(self, key: object) -> bool:
        """A section such as `model.anchors` stands for its keys. A group stands for none."""
        if "." not in str(key):
            return key in self.names
        sections = (name for name in self.names if "." in name)
        return any(f"{key}.".startswith(f"{x}.") or x.startswith(f"{key}.") for x in sections)


class RecordingLoader(ConfigLoaderImpl):
    """Hydra's loader, which also notes what the files other than anydet's defaults set."""

    def __init__(self, search: ConfigSearchPath) -> None:
        super().__init__(search)
        self._names: set[str] = set()

    def _load_single_config(self, default: Any, repo: Any) -> Any:
        loaded = super()._load_single_config(default, repo)
        is_users = loaded.path.startswith("file://") and loaded.path != f"file://{CONF}"
        if is_users or default.config_path.startswith("experiment/"):
            values: Any = OmegaConf.to_container(loaded.config)
            self._names |= {key for key, value in flatten(values) if value != {} or "." in key}
            chosen = (x for x in loaded.defaults_list or () if isinstance(x, GroupDefault))
            self._names |= {str(each.group).lstrip("/") for each in chosen}
        return loaded

    def given(self, overrides: Iterable[str]) -> Given:
        """What the loaded files and these overrides have set."""
        return Given(frozenset(self._names | set(map(key_of, overrides))))
