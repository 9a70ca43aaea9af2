"""Names in scripts that the usual font lacks."""

import pytest
from PIL import Image

from anydet.reports.files import figure
from anydet_runtime.pictures import drawing, fonts
from anydet_runtime.pictures.drawing import draw


@pytest.fixture
def install(monkeypatch):
    def forget():
        fonts._font_with.cache_clear()
        fonts._advise_once.cache_clear()
        drawing._lettering.cache_clear()

    def install(*names):
        forget()
        paths = [fonts.usual_font().with_name(name) for name in names]
        monkeypatch.setattr(fonts, "_installed_fonts", lambda: paths)

    yield install
    forget()


def pictures(name, path):
    with figure(path, (2, 1)) as chart:
        chart.subplots().set_yticks([0], [name])
    return draw(Image.new("RGB", (64, 48)), lines=[name]).tobytes(), Image.open(path).tobytes()


def test_an_installed_font_is_used_and_else_a_note_names_one(install, tmp_path, caplog):
    """Of matplotlib's fonts, only STIX has these two letters."""
    names = "\N{MATHEMATICAL SCRIPT CAPITAL A}", "\N{MATHEMATICAL SCRIPT CAPITAL C}"
    install("cmr10.ttf", "absent.ttf", "STIXGeneralItalic.ttf")
    first, second = (pictures(name, tmp_path / "a.png") for name in names)
    assert first[0] != second[0] and first[1] != second[1] and not caplog.text
    assert fonts.font_for(names[0]).name == "STIXGeneralItalic.ttf"

    install()
    first, second = (pictures(name, tmp_path / "a.png") for name in names)
    assert first[0] == second[0] and caplog.text.count("fonts-noto-cjk") == 1
