"""Where a user's model and parts come from, for telling someone who lacks their code."""

from typing import Any, NamedTuple

from anydet.base.registry import Registry, is_built_in
from anydet.models.base import ModelSettings
from anydet.models.parts.registry import PARTS, part_sections
from anydet.models.registry import MODELS, model_class
from anydet_runtime.errors import UserError


class Choice(NamedTuple):
    """The name in a slot, or in `model` that of the architecture."""

    slot: str
    name: str

    @property
    def registry(self) -> Registry[Any]:
        """Where the name is looked up."""
        return MODELS if self.slot == "model" else PARTS[self.slot]

    def __str__(self) -> str:
        return f"{self.registry.key}={self.name}"


def users_code(model: ModelSettings) -> dict[Choice, str]:
    """The model's choices that are not built in, each with the module that registers it."""
    modules = {Choice("model", model.architecture): model_class(model.architecture).__module__}
    for slot, section in part_sections(model).items():
        modules[Choice(slot, section.kind)] = PARTS[slot].get(section.kind).module
    return {choice: module for choice, module in modules.items() if not is_built_in(module)}


def providers_entry(model: ModelSettings) -> dict[str, Any]:
    """What a checkpoint holds about that code. It is only ever shown."""
    providers = {}
    for choice, module in users_code(model).items():
        entry = choice.registry.entry_points().get(choice.name)
        package = entry.dist.name if entry and entry.dist else None
        providers[choice.slot] = {"package": package, "module": module}
    return {"provider": providers.pop("model", None), "part_providers": providers}


def check_code_is_available(content: dict[str, Any]) -> None:
    """Say what to install or import, if a checkpoint names a model or a part that is unknown."""
    providers = {"model": content.get("provider")} | content.get("part_providers", {})
    model, missing = content["model"], {}
    for slot, provider in providers.items():
        choice = Choice(slot, model["architecture"] if slot == "model" else model[slot]["kind"])
        if provider and not choice.registry.find(choice.name):
            missing[str(choice)] = provider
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
    raise UserError(
        f"it needs code that is not part of anydet: {' '.join(missing)}\n{' '.join(cures)}"
    )
