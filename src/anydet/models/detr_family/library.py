"""What anydet asks of transformers: networks from configs, and the files that people publish.

transformers is imported at the first call, so that the other models never wait for it.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import huggingface_hub as hub
import torch
from huggingface_hub.errors import (
    EntryNotFoundError,
    LocalEntryNotFoundError,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)
from torch import Tensor

from anydet.base.extras import require
from anydet_runtime.errors import UserError, first_line

HUB = "hf://"
Config = dict[str, Any]

_SECONDS_TO_ANSWER = 10
_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
# With these a config could have code or weights fetched, which a checkpoint must never cause.
_UNSAFE_KEYS = ("implementation", "auto_map", "quantization", "use_pretrained_backbone", "kernel_c")
_UNNEEDED_KEYS = ("id2label", "label2id", "transformers_version", "_name_or_path", "dtype")


def import_transformers() -> Any:
    """The module, or an error with the command that installs it."""
    require("transformers", "A model of the DETR family", "transformers")
    import transformers

    return transformers


@contextmanager
def quietly() -> Iterator[None]:
    """Without progress bars and loading reports. anydet gives its own."""
    logging = import_transformers().logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def plain_config(values: Config) -> Config:
    """A config without its classes, and without the keys that could name code."""
    return {
        key: plain_config(value) if isinstance(value, dict) else value
        for key, value in values.items()
        if key not in _UNNEEDED_KEYS and not any(word in key for word in _UNSAFE_KEYS)
    }


def make_config(values: Config, classes: int = 2) -> Any:
    """transformers' config object for `values`, which name their `model_type`."""
    kinds, values = import_transformers().CONFIG_MAPPING, plain_config(values)
    options, is_timm = values.get("backbone_kwargs"), values.get("use_timm_backbone", True)
    if options and is_timm and values.get("backbone") and not values.get("backbone_config"):
        # transformers comes to the same, after asking the Hub for a repository of timm's name.
        named = {"model_type": "timm_backbone", "backbone": values["backbone"]}
        values["backbone_config"] = named | options
    if "backbone_config" in values:
        values.pop("backbone", None)
    try:
        with quietly():
            return kinds[values.pop("model_type")](**values, num_labels=classes)
    except Exception as error:  # its validators raise types of their own
        cause = " ".join(str(error).split())[:300]
        raise UserError(f"transformers refuses this model's config: {cause}") from error


def completed_config(values: Config) -> Config:
    """`values` with every default written out, so that later defaults cannot change the model."""
    return plain_config(json.loads(make_config(values).to_json_string(use_diff=False)))


def build_network(class_name: str, values: Config, classes: int) -> Any:
    """The network of transformers' class `class_name`, with fresh weights."""
    kind, config = getattr(import_transformers(), class_name), make_config(values, classes)
    try:
        with quietly():
            return kind(config).train()
    except (ValueError, TypeError, IndexError, RuntimeError) as error:
        raise UserError(
            f"transformers cannot build {class_name}: {first_line(error)}. Check model.config."
        ) from error


def should_read(weights: str) -> bool:
    """Whether `model.weights` is for transformers to read: an address on the Hub, or a folder.

    A run's folder has become its checkpoint by now. Of any other, reading says what it lacks.
    """
    return weights.startswith(HUB) or Path(weights).is_dir()


def _cached(repository: str, revision: str | None, names: tuple[str, ...]) -> list[Any]:
    """For each file its path, or None, or a mark that the repository has no such file."""
    return [hub.try_to_load_from_cache(repository, name, revision=revision) for name in names]


def _ask_hub(repository: str, revision: str | None) -> None:
    """Without a network, a download would retry in silence for minutes."""
    with suppress(EntryNotFoundError):
        url = hub.hf_hub_url(repository, "config.json", revision=revision)
        hub.get_hf_file_metadata(url, timeout=_SECONDS_TO_ANSWER)


@contextmanager
def _on_hub(source: str) -> Iterator[tuple[str, str | None]]:
    """An address's repository and revision. What goes wrong with them gets a cause and a cure."""
    repository, _, revision = source.removeprefix(HUB).partition("@")
    try:
        yield repository, unquote(revision) or None
    except RepositoryNotFoundError as error:  # without a login, the Hub does not tell which
        raise UserError(
            f"The Hub does not give out {repository}: the name is wrong, or the repository is "
            "private or gated and needs a login.\nCheck the name. For a gated one, accept its "
            "terms on its page. Then log in with `hf auth login`, or set HF_TOKEN."
        ) from error
    except RevisionNotFoundError as error:
        raise UserError(f"{repository} has no branch, tag or commit named {revision}.") from error
    except Exception as error:  # the type depends on the version's HTTP library
        raise UserError(
            f"{source} could not be fetched: {first_line(error)[:160]}.\nCheck the name and the "
            "network, or download the model elsewhere and give its folder."
        ) from error


def check_available(source: str) -> None:
    """Raise UserError unless a model's weights are on this machine, or the Hub offers them."""
    require("transformers", "A model of the DETR family", "transformers")
    if source.startswith(HUB):
        with _on_hub(source) as place:
            if not any(isinstance(each, str) for each in _cached(*place, _WEIGHT_FILES)):
                _ask_hub(*place)


def _find(source: str, names: tuple[str, ...]) -> Path | None:
    """The first of these files that a model has. A cached one needs no network."""
    if not source.startswith(HUB):
        return next(filter(Path.is_file, (Path(source, name) for name in names)), None)
    with _on_hub(source) as (repository, revision):
        cached = _cached(repository, revision, names)
        if path := next((each for each in cached if isinstance(each, str)), None):
            return Path(path)
        for name in (name for name, known in zip(names, cached, strict=True) if known is None):
            _ask_hub(repository, revision)
            try:
                return Path(hub.hf_hub_download(repository, name, revision=revision))
            except LocalEntryNotFoundError:  # the network has gone
                raise
            except EntryNotFoundError:
                continue
    return None


def _required(source: str, *names: str) -> Path:
    if path := _find(source, names):
        return path
    raise UserError(f"{source} has no {names[0]}. Give a model that save_pretrained has written.")


def read_config(source: str) -> Config:
    """The `config.json` of `hf://OWNER/NAME[@REVISION]` or of a folder."""
    path = _required(source, "config.json")
    try:
        values = json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {first_line(error)}.") from error
    if not isinstance(values, dict) or "model_type" not in values:
        raise UserError(f"{path} has no model_type, so it is not a config of transformers.")
    return values


def read_image_processor(source: str) -> Any | None:
    """The image processor that a model was published with, if it has one."""
    if not (path := _find(source, _PROCESSOR_FILES)):
        return None
    kind = import_transformers().AutoImageProcessor
    try:
        with quietly():
            return kind.from_pretrained(path.parent, trust_remote_code=False)
    except (OSError, ValueError, TypeError) as error:
        raise UserError(f"{path} cannot be read: {first_line(error)}.") from error


def weights_file(source: str) -> Path:
    """A published model's file of tensors. Its config is fetched too, and first, being small."""
    read_config(source)
    _find(source, _PROCESSOR_FILES)
    return _required(source, *_WEIGHT_FILES)


def read_weights(source: str, class_name: str) -> tuple[dict[str, Tensor], list[str]]:
    """A published model's tensors, under the names that `class_name` has, and its class names."""
    values, path = read_config(source), weights_file(source)
    names = values.get("id2label") or {}
    config = make_config(values, len(names) or values.get("num_labels", 2))
    kind = getattr(import_transformers(), class_name)
    try:
        with quietly(), torch.random.fork_rng(devices=[]):
            network, loading = kind.from_pretrained(
                path.parent, config=config, dtype=torch.float32, output_loading_info=True
            )
    except Exception as error:  # readers raise whatever the damage leads them to
        raise UserError(
            f"{path} cannot be loaded as {class_name}: {first_line(error)}. Copy it again, with "
            "its own config.json."
        ) from error
    state = {k: v for k, v in network.state_dict().items() if k not in loading["missing_keys"]}
    return state, [str(names.get(str(n), f"LABEL_{n}")) for n in range(config.num_labels)]
