"""Keeping credentials out of what is printed and stored."""

import re


def without_credentials(text: str) -> str:
    """`text` without the user names, passwords and tokens of the addresses in it."""
    text = re.sub(r"(?<=://)[^/\s]*@|(?<=://)[^/\s:@]+:(?!\d+/)[^\s@]*@", "", text)
    return re.sub(
        r"(?i)([?&;][\w-]*(?:password|pwd|token|secret|key|key_?id|signature|sig|credential)=)[^&\s'\"]+",
        r"\1***",
        text,
    )
