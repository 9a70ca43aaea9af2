"""`resume=`: the config of the earlier run, and what may change in it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from anydet.errors import UserError


def last_checkpoint(folder: str | Path) -> Path:
    return Path(folder, "checkpoints", "last.ckpt")


def resumed_config(config: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    """Return the earlier run's config, with only the keys in `overrides` taken from `config`."""
    automatic = config["resume"] == "auto"
    if automatic and not config["output_dir"]:
        raise UserError("resume=auto needs a fixed output_dir, where it looks for an earlier run.")
    folder = Path(config["output_dir"] if automatic else config["resume"]).expanduser().absolute()
    if automatic and not (folder / "config.yaml").is_file():
        return config | {"resume": None}
    if not (folder / "config.yaml").is_file():
        raise UserError(f"resume={folder} has no config.yaml. Give an earlier run's output_dir.")
    if config["output_dir"] and Path(config["output_dir"]).resolve() != folder.resolve():
        raise UserError(
            "A resumed run goes on in its own folder, so drop output_dir. To start a new run "
            "from its weights, use model.weights=CHECKPOINT."
        )
    stored, given = OmegaConf.load(folder / "config.yaml"), OmegaConf.create(config)
    uri = OmegaConf.select(stored, "tracking.uri") or ""
    if (
        uri.startswith("sqlite:///")
        and not Path(uri.removeprefix("sqlite:///").partition("?")[0]).exists()
    ):
        stored.tracking.uri = None  # the store has moved, so the default is the better guess
    keys = [override.partition("=")[0].lstrip("+~") for override in overrides]
    if {"trainer.max_steps", "trainer.max_epochs"} & set(keys):  # one length replaces the other
        keys += ["trainer.max_steps", "trainer.max_epochs"]
    for key in keys:
        if key.partition(".")[0] in config:
            OmegaConf.update(stored, key, OmegaConf.select(given, key), merge=False, force_add=True)
    merged: Any = OmegaConf.to_container(stored, resolve=True)
    return config | merged | {"resume": str(folder), "output_dir": str(folder)}
