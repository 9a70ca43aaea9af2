"""The config choices that other packages add: their `conf` folders, and `model=NAME`."""

import sys
from dataclasses import asdict
from importlib import metadata, util
from pathlib import Path

from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser

from anydet.base.registry import import_modules, is_built_in
from anydet.config.overrides import key_of

_GROUPS = ("anydet.models", "anydet.formats", "anydet.datasets", "anydet.configs")


def load_extensions(overrides: list[str]) -> list[Path]:
    """Import the installed models and what `imports=` names. Returns their `conf` folders."""
    given = [each for each in overrides if key_of(each) == "imports"]
    parsed = [each.value() for each in OverridesParser.create().parse_overrides(given)]
    modules = [str(name) for names in parsed if isinstance(names, list) for name in names]
    import_modules(modules)
    entries = [entry for group in _GROUPS for entry in metadata.entry_points(group=group)]
    if any(entry.group == "anydet.models" for entry in entries):
        from anydet.models.registry import MODELS

        MODELS.everything()
    packages = {name.partition(".")[0] for name in [*modules, *(e.module for e in entries)]}
    specs = filter(None, map(util.find_spec, sorted(packages)))
    folders = [Path(at, "conf") for spec in specs for at in spec.submodule_search_locations or ()]
    return list(filter(Path.is_dir, folders))


def offer_registered_models() -> None:
    """Give each of the users' models a `model=NAME`, with the defaults of its settings class."""
    if registry := sys.modules.get("anydet.models.registry"):  # or else none has been registered
        for name, model in registry.MODELS.registered().items():
            if not is_built_in(model.__module__):
                defaults = asdict(model.settings_class(architecture=name))
                ConfigStore.instance().store(name, defaults, "model")
