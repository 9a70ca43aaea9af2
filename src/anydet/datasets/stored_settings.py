"""The `data` section in a model's file, which may come from anyone, and may go to anyone."""

import re
from dataclasses import asdict, replace
from typing import Any

from anydet.base.nested import with_texts_changed
from anydet.base.redaction import NOT_STORED, redacted, without_credentials
from anydet.base.settings import parse_settings
from anydet.datasets.settings import SPLITS, DataSettings, SplitPaths
from anydet_runtime.engines.description import Description
from anydet_runtime.errors import UserError

# No client knows this scheme, so a stored address is never fetched, whichever code is given it.
_MARK = "stored+"
_ADDRESS = re.compile(r"(?!file://|stored\+).*(://|\$\{oc\.)", re.DOTALL)


class NotGivenError(UserError):
    """An address or a variable that only a model's file has named."""


def unmarked(place: str) -> str:
    """A place as its file has it, for showing and comparing."""
    return place.removeprefix(_MARK)


def data_of(description: Description) -> DataSettings:
    """The section of a model's description, typed and checked."""
    return parse_settings(DataSettings, description.data, "data")


def with_data(description: Description, data: DataSettings) -> Description:
    """A model's description with another section."""
    return replace(description, data=asdict(data))


def storable(data: DataSettings) -> dict[str, Any]:
    """The section as a checkpoint or an export holds it, without secrets."""
    values = with_texts_changed(asdict(data), unmarked)
    return redacted(values, ("data",), only_secrets=True)


def as_received(data: DataSettings) -> DataSettings:
    """A stored section that can cause no download. Its addresses are marked, for `check_given`."""

    def marked(value: Any) -> Any:
        return with_texts_changed(value, lambda x: _MARK + x if _ADDRESS.match(x) else x)

    splits: Any = {split: SplitPaths(**marked(asdict(data.paths(split)))) for split in SPLITS}
    options = {key: marked(value) for key, value in data.options.items() if value != NOT_STORED}
    coco: Any = {"download": False, "download_from": DataSettings.download_from}
    return replace(data, root=marked(data.root), options=options, **splits, **coco)


def is_stored_address(place: str) -> bool:
    """Whether `as_received` has marked this place."""
    return place.startswith(_MARK)


def check_given(key: str, place: object) -> None:
    """Refuse an address or a variable that only a model's file has named."""
    if isinstance(place, str) and is_stored_address(place):
        raise NotGivenError(
            f"The model's file names {without_credentials(unmarked(place))} as {key}, "
            "and anydet reads only the addresses and variables that you give.\n"
            f"If you trust it, give it as {key}=. Or give your own data as data.root=FOLDER."
        )
