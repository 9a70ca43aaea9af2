"""The names of classes and points, as they are compared."""

import re
import unicodedata

# JSON can hold half of an emoji. The surrogates left out here stand for a file name's bytes.
_HALF_CHARACTER = re.compile(r"[\ud800-\udc7f\udd00-\udfff]")


def class_name(text: object) -> str:
    """Splits are matched by name, so spellings that look the same must be the same."""
    whole = _HALF_CHARACTER.sub("\N{REPLACEMENT CHARACTER}", str(text))
    return unicodedata.normalize("NFC", whole).replace("\N{NO-BREAK SPACE}", " ").strip()
