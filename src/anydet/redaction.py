"""Keeping credentials out of what is printed and stored."""

import re
from typing import Any


def without_credentials(text: str) -> str:
    text = re.sub(r"(?<=://)[^/\s]*@|(?<=://)[^/\s:@]+:(?!\d+/)[^\s@]*@", "", text)
    return re.sub(
        r"(?i)([?&;][\w-]*(?:password|pwd|token|secret|key|key_?id|signature|sig|credential)=)[^&\s'\"]+",
        r"\1***",
        text,
    )


def without_credentials_in(value: Any) -> Any:
    """The same for every text in nested settings."""
    if isinstance(value, dict):
        return {key: without_credentials_in(item) for key, item in value.items()}
    return without_credentials(value) if isinstance(value, str) else value
