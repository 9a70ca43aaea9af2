"""Keeping credentials out of what is printed and stored."""

import re


def without_credentials(text: str) -> str:
    text = re.sub(r"(?<=://)[^/\s]*@|(?<=://)[^/\s:@]+:(?!\d+/)[^\s@]*@", "", text)
    return re.sub(
        r"(?i)([?&;][\w-]*(?:password|pwd|token|secret|key|key_?id|signature|sig|credential)=)[^&\s'\"]+",
        r"\1***",
        text,
    )
