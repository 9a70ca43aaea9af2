"""How large a pixel is in the world."""

import re
import unicodedata
from typing import NamedTuple

from ..errors import UserError

# Each unit as it ends a column's name, and its other spellings.
_UNITS = {
    "nm": "nanomet(er|re)s?",
    "um": "μm|microns?|micromet(er|re)s?",
    "mm": "millimet(er|re)s?",
    "cm": "centimet(er|re)s?",
    "m": "met(er|re)s?",
    "km": "kilomet(er|re)s?",
    "in": "inch(es)?",
    "ft": "foot|feet",
}
_LENGTH = re.compile(r"((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*([^\W\d]+)(?:\s*/\s*(?:px|pixel))?")
_RANGE = 1e-9, 1e9
_DIGITS = 6  # significant ones, since a unit may be far larger than an object


class PixelSize(NamedTuple):
    """The side of a pixel, as a `length` in a `unit`."""

    length: float
    unit: str

    @classmethod
    def parse(cls, text: object) -> "PixelSize":
        """Read a number with its unit, such as "0.2mm" or "0.65 um/px"."""
        # Unicode has two signs for micro, which this makes one.
        match = _LENGTH.fullmatch(unicodedata.normalize("NFKC", str(text)).strip().lower())
        if match and _RANGE[0] <= float(match[1]) <= _RANGE[1]:
            for unit, spellings in _UNITS.items():
                if re.fullmatch(f"{unit}|{spellings}", match[2]):
                    return cls(float(match[1]), unit)
        raise UserError(
            f"The pixel size {text} must be a number above 0 with a unit, such as 0.2mm. "
            f"The units are {', '.join(_UNITS)}."
        )

    def column(self, name: str, power: int) -> str:
        """The name in this unit of a column of lengths, whose `power` is 1, or of areas."""
        return f"{name}_{self.unit}{power if power > 1 else ''}"

    def convert(self, pixels: float, power: int) -> float:
        """A length or an area in this unit."""
        return float(f"{pixels * self.length**power:.{_DIGITS}g}")
