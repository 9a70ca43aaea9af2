"""Building a model from a file that may be someone else's, without a download."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn
from unittest.mock import patch

from huggingface_hub.errors import LocalEntryNotFoundError, OfflineModeIsEnabled

from anydet_runtime.errors import UserError, first_line

_PATCHING = threading.RLock()


class _Download(Exception):
    """torch's hub was about to fetch a file."""


def _refuse_download(url: Any, *args: Any, **kwargs: Any) -> NoReturn:
    raise _Download(getattr(url, "full_url", url))


def _names_the_hub(error: Exception) -> str:
    return (
        f"The checkpoint's model asks for a download, which a checkpoint may not cause: "
        f"{first_line(error)[:200]}. Use another checkpoint."
    )


@contextmanager
def offline(explain: Callable[[Exception], str] = _names_the_hub) -> Iterator[None]:
    """Take the Hugging Face Hub and torch's hub offline. A download ends in what `explain` says.

    timm and transformers fetch whatever repository a network's settings name.
    """
    try:
        with (
            _PATCHING,
            patch("huggingface_hub.constants.HF_HUB_OFFLINE", True),
            patch("torch.hub.download_url_to_file", _refuse_download),
            patch("anydet.weights.torchvision_weights.urlopen", _refuse_download),
        ):
            yield
    except Exception as error:
        cause: BaseException | None = error
        while cause and not isinstance(
            cause, _Download | OfflineModeIsEnabled | LocalEntryNotFoundError
        ):
            cause = cause.__cause__
        if not cause:
            raise
        raise UserError(explain(error)) from error
