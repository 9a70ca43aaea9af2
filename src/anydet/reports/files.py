"""Writing tables and plots in which a user's text stays text."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from anydet.storage.atomic import replacing, write_text
from anydet_runtime.outputs.csv_files import as_csv
from anydet_runtime.pictures.fonts import font_for, usual_font

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]] = ()) -> None:
    """Write a table. A spreadsheet will not take any of its text for a formula."""
    write_text(path, as_csv((header, *rows)))


@contextmanager
def figure(path: Path, inches: tuple[float, float]) -> Iterator["Figure"]:
    """Yield a figure, and save it. Dollar signs in its text are not mathematics."""
    import matplotlib  # half a second that only reports need
    from matplotlib.figure import Figure
    from matplotlib.text import Text

    with matplotlib.rc_context({"text.parse_math": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|constrained_layout not applied")
        drawing = Figure(inches, layout="constrained")
        yield drawing
        for text in drawing.findobj(Text):
            if (font := font_for(text.get_text())) and font != usual_font():
                text.get_fontproperties().set_file(font)
        with replacing(path) as file:
            drawing.savefig(file, format="png", dpi=110)
