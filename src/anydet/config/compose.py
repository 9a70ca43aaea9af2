"""Composing a command's config with Hydra, without Hydra's own folders and logging."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import yaml
from hydra import version
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.singleton import Singleton
from hydra.core.utils import JobRuntime, setup_globals
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict, read_write
from omegaconf.errors import OmegaConfBaseException

from anydet.base.redaction import Withheld
from anydet.config.extensions import load_extensions, offer_registered_models
from anydet.config.given import Given, RecordingLoader
from anydet.config.hydra_errors import CONF, explain
from anydet.config.interpolations import withheld_values
from anydet_runtime.errors import UserError

T = TypeVar("T")

OUTPUT_DIR = "{output_dir}"  # stands for the run's folder in `callbacks` and `logger`
_HYDRAS_OWN_FOLDERS = (
    "outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}",
    "multirun/${now:%Y-%m-%d}/${now:%H-%M-%S}",
    ".",
)


class Composed(NamedTuple):
    """A resolved config, and where its values come from."""

    config: dict[str, Any]
    given: Given
    withheld: list[Withheld]


@dataclass
class Composer:
    """Composes the configs of one command.

    Attributes:
        config_path, config_name: the primary config; by default the command's own
        config_dir: a further folder of configs; by default `conf` in the working folder
        extensions: other packages' folders, once a config has needed them
    """

    command: str
    config_path: Path | None = None
    config_name: str | None = None
    config_dir: Path | None = None
    extensions: list[Path] = field(default_factory=list)
    _composed: dict[tuple[str, ...], Composed] = field(default_factory=dict, init=False, repr=False)

    def arguments(self) -> dict[str, Any]:
        """What another process needs to compose the same configs, as plain values."""
        own = {key: getattr(self, key) for key in ("config_path", "config_name", "config_dir")}
        return {key: str(value) for key, value in own.items() if value}

    @classmethod
    def from_arguments(cls, command: str, arguments: dict[str, Any]) -> "Composer":
        """The composer whose `arguments` these are."""
        own: Any = {k: v if k == "config_name" else Path(v) for k, v in arguments.items()}
        return cls(command, **own)

    @property
    def folders(self) -> list[Path]:
        """The folders that are searched after the primary config's."""
        own = Path("conf").resolve()
        if self.config_dir and not self.config_dir.is_dir():
            raise UserError(f"--config-dir {self.config_dir} is not a folder.")
        if self.config_dir or self.config_path or own == CONF or not own.is_dir():
            return [*filter(None, [self.config_dir]), *self.extensions]
        return [own, *self.extensions]

    @contextmanager
    def hydra_state(self) -> Iterator[None]:
        """Give Hydra's globals to this command, and then back to any Hydra app that called it."""
        kinds = GlobalHydra, HydraConfig, JobRuntime, version.VersionBase
        before = {kind: Singleton._instances.pop(kind, None) for kind in kinds}
        store = ConfigStore.instance()
        models = copy.copy(store.repo.get("model"))
        try:
            setup_globals()
            version.setbase("1.3")
            JobRuntime().set("name", self.command)
            offer_registered_models()
            yield
        except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
            cause = None if "source=" in str(error) else error  # it may repeat a password
            raise UserError(explain(error, self.command)) from cause
        finally:
            store.repo.pop("model", None)
            store.repo.update({"model": models} if models else {})
            for kind, instance in before.items():
                Singleton._instances.pop(kind, None)
                Singleton._instances.update({kind: instance} if instance else {})

    def attempt(self, overrides: list[str], action: Callable[[], T]) -> T:
        """Do something with Hydra. Other packages are looked at only if a choice is missing."""
        try:
            with self.hydra_state():
                return action()
        except UserError as error:
            if not isinstance(error.__cause__, MissingConfigException):
                raise
        self.extensions = load_extensions(overrides)
        with self.hydra_state():
            return action()

    def _load(self, overrides: list[str], mode: RunMode) -> tuple[DictConfig, Given]:
        search = create_config_search_path(str(self.config_path or CONF))
        for folder in self.folders:
            search.prepend("command-line", f"file://{folder}", SearchPathQuery(provider="schema"))
        name = self.config_name or self.command
        loader = RecordingLoader(search)
        node = loader.load_configuration(name, overrides, mode)
        HydraConfig.instance().set_config(node)
        return node, loader.given(overrides)

    def _resolve(self, node: DictConfig, given: Given, overrides: list[str]) -> Composed:
        config = resolved(node)
        self._composed[tuple(overrides)] = Composed(config, given, withheld_values(node, config))
        return self._composed[tuple(overrides)]

    def composed(self, overrides: list[str]) -> Composed:
        """What these overrides give, whether as a single run or as one trial of a sweep."""
        return self._composed.get(tuple(overrides)) or self.attempt(
            overrides, lambda: self._resolve(*self._load(overrides, RunMode.RUN), overrides)
        )

    def compose(self, overrides: list[str]) -> tuple[dict[str, Any], list[str]]:
        """The resolved config of a single run, and notes on keys that do nothing."""
        return self.attempt(overrides, lambda: self._single_run(overrides))

    def _single_run(self, overrides: list[str]) -> tuple[dict[str, Any], list[str]]:
        node, given = self._load(overrides, RunMode.RUN)
        hydra, notes = node.hydra, []
        if hydra.mode == RunMode.MULTIRUN or hydra.sweeper.get("params"):
            raise UserError("This config describes a sweep. Add -m to the command.")
        config = copy.deepcopy(self._resolve(node, given, overrides).config)
        named = any(each.startswith("output_dir=") for each in hydra.overrides.task)
        stored = Path(config.get("output_dir") or "", "config.yaml").exists()
        if self.config_path and stored and not (named or config.get("resume")):
            config["output_dir"] = None  # an earlier run is being repeated
        run_dir, by_name = _chosen_folder(hydra.run), config.get("resume") not in (None, "auto")
        if run_dir and not (config.get("output_dir") or by_name):
            config["output_dir"] = run_dir
        elif run_dir and run_dir != config.get("output_dir"):
            notes.append("hydra.run.dir does nothing beside output_dir or resume.")
        if hydra.job.chdir or hydra.job.env_set or hydra.callbacks:
            notes.append("hydra.job.chdir, hydra.job.env_set and hydra.callbacks need a sweep.")
        return config, notes

    def source(self, overrides: list[str], resolve: bool = False) -> str:
        """The `source` that these overrides and the config files give, or nothing."""

        def read() -> str:
            node = self._load(overrides, RunMode.MULTIRUN)[0]
            written: Any = node if resolve else OmegaConf.to_container(node)
            return str(written.get("source") or "")

        return self.attempt(overrides, read)

    def sweep_places(self, overrides: list[str]) -> tuple[str | None, str | None]:
        """The folder that a sweep's config names, if any, and its `data.root`."""

        def read() -> tuple[str | None, str | None]:
            node = self._load(overrides, RunMode.MULTIRUN)[0]
            named = node.get("resume"), node.get("output_dir"), _chosen_folder(node.hydra.sweep)
            place = next((str(each) for each in named if each not in (None, "auto")), None)
            return place, OmegaConf.select(node, "data.root", throw_on_resolution_failure=False)

        self.extensions = load_extensions(overrides)  # a trial may need what the first does not
        return self.attempt(overrides, read)


def _chosen_folder(section: DictConfig) -> str | None:
    """`hydra.run.dir` or `hydra.sweep.dir`, unless it is left as Hydra has it."""
    written: Any = OmegaConf.to_container(section)
    return None if written["dir"] in _HYDRAS_OWN_FOLDERS else section.dir and str(section.dir)


def resolved(node: DictConfig) -> dict[str, Any]:
    """A composed config as plain values, without its `hydra` part.

    In `callbacks` and `logger`, `${output_dir}` becomes `OUTPUT_DIR`: the folder may not have a
    name yet, and a repeat of the run will have another.
    """
    node, runtime = copy.deepcopy(node), HydraConfig.get().runtime
    with open_dict(node), read_write(node), read_write(runtime):  # type: ignore[arg-type]
        node.pop("hydra", None)
        runtime.output_dir = OUTPUT_DIR
        values: Any = OmegaConf.to_container(node, resolve=True, throw_on_missing=True)
        if "model_name" in values:
            values["model_name"] = runtime.choices.get("model") or values["model_name"]
        node.output_dir = OUTPUT_DIR
        for name in ("callbacks", "logger"):
            if isinstance(node.get(name), DictConfig):
                values[name] = OmegaConf.to_container(node[name], resolve=True)
    return values
