"""The font to draw a name in: matplotlib's own, or an installed one that has its script."""

import logging
from functools import cache
from importlib.util import find_spec
from pathlib import Path

log = logging.getLogger(__name__)


@cache
def usual_font() -> Path:
    """DejaVu Sans, which has Latin, Greek and Cyrillic. Importing matplotlib would take long."""
    package = find_spec("matplotlib")
    assert package and package.origin
    return Path(package.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf"


@cache
def _characters(font: Path) -> frozenset[str]:
    from matplotlib.ft2font import FT2Font

    try:
        face = FT2Font(str(font))
    except (OSError, RuntimeError):
        return frozenset()
    return frozenset(map(chr, face.get_charmap() if face.scalable else ()))


@cache
def _installed_fonts() -> list[Path]:
    """Those with plain names come first, before the bold and the italic ones."""
    from matplotlib.font_manager import findSystemFonts

    fonts = sorted(map(Path, findSystemFonts()), key=lambda font: (len(font.name), font))
    return sorted(fonts, key=lambda font: "regular" not in font.name.lower())


@cache
def _advise_once() -> None:
    log.warning(
        "Note: no installed font has the letters of some names, so pictures show boxes for them. "
        "Install a Noto font for their script, such as fonts-noto-cjk on Debian and Ubuntu."
    )


@cache
def _font_with(letters: frozenset[str]) -> Path:
    if letters <= _characters(usual_font()):
        return usual_font()
    if font := next((f for f in _installed_fonts() if letters <= _characters(f)), None):
        return font
    _advise_once()
    return usual_font()


def font_for(text: str) -> Path | None:
    """A font that has every letter of `text`. If none is installed, the usual one, and a note.

    None stands for Pillow's own, where the runtime is installed without matplotlib.
    """
    if not find_spec("matplotlib"):
        return None
    if text.isascii():
        return usual_font()
    return _font_with(frozenset(filter(str.isprintable, text)) - frozenset("0123456789"))
