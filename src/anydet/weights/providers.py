"""Where a user's model and parts come from, for telling someone who lacks their code."""

from typing import Any

from anydet.base.registry import Registry, is_built_in
from anydet.models.base import ModelSettings
from anydet.models.parts.registry import PARTS, part_sections
from anydet.models.registry import MODELS, model_class
from anydet_runtime.errors import UserError

Provider = dict[str, str | None]  # a `module`, and its `package` if that has an entry point


def modules_of(model: ModelSettings) -> dict[str, str]:
    """The module that registers the `model`, and that of the part in each slot."""
    parts = {slot: PARTS[slot].get(x.kind).module for slot, x in part_sections(model).items()}
    return {"model": model_class(model.architecture).__module__} | parts


def _choice(slot: str, model: dict[str, Any]) -> tuple[Registry[Any], str]:
    if slot == "model":
        return MODELS, model["architecture"]
    return PARTS[slot], model[slot]["kind"]


def providers_entry(model: ModelSettings, section: dict[str, Any]) -> dict[str, Any]:
    """What a checkpoint with this `model` section holds besides. It is only ever shown."""
    providers: dict[str, Provider] = {}
    for slot, module in modules_of(model).items():
        if not is_built_in(module):
            registry, name = _choice(slot, section)
            entry = registry.entry_points().get(name)
            package = entry.dist.name if entry and entry.dist else None
            providers[slot] = {"package": package, "module": module}
    return {"provider": providers.pop("model", None), "part_providers": providers}


def check_code_is_available(content: dict[str, Any]) -> None:
    """Say what to install or import, if a checkpoint names a model or a part that is unknown."""
    providers = {"model": content.get("provider")} | content.get("part_providers", {})
    missing = {}
    for slot, provider in providers.items():
        registry, name = _choice(slot, content["model"])
        if provider and not registry.find(name):
            missing[f"{registry.key}={name}"] = provider
    if not missing:
        return
    packages = sorted({each["package"] for each in missing.values() if each["package"]})
    modules = sorted({each["module"] for each in missing.values() if not each["package"]})
    cures = [f"Install the package {package}." for package in packages]
    if "__main__" in modules:
        cures.append(
            "Move that code from its script or notebook to a module, and give imports=[...]."
        )
    elif modules:
        cures.append(f"Give imports=[{','.join(modules)}], or in Python import that first.")
    raise UserError(f"anydet itself has no {', and no '.join(missing)}.\n{' '.join(cures)}")
