"""CSV files as spreadsheets and scripts save them."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from statistics import multimode
from typing import NamedTuple

from anydet.datasets.formats.parsing.text_files import read_start, read_text
from anydet.datasets.tree import Source, Tree, is_image_name, split_named
from anydet_runtime.errors import UserError, first_few

# Column names, as `column_key` gives them, with the likeliest first.
FILE_COLUMNS = (
    *("filename", "filepath", "imagepath", "imagename", "imagefile", "imgpath", "imgname", "file"),
    *(
        "image",
        "img",
        "path",
        "fname",
        "filenames",
        "filepaths",
        "images",
        "imageid",
        "frame",
        "id",
    ),
)
CLASS_COLUMNS = (
    *("classname", "labelname", "categoryname", "class", "label", "category", "labels", "classes"),
    *("choice", "classid", "labelid", "categoryid", "target"),
)
_SPLIT_COLUMNS = ("split", "set", "subset", "dataset", "partition", "usage")
_NOT_LABELS = re.compile("submission|prediction", re.IGNORECASE)


class Row(NamedTuple):
    """A row that is not blank, and the line on which it ends."""

    line: int
    cells: list[str]

    def cell(self, column: int | None) -> str:
        """A cell's text. It is empty for a column that the row or its table lacks."""
        return self.cells[column] if column is not None and column < len(self.cells) else ""


class Table(NamedTuple):
    """The rows of a CSV file. `header` is empty if the file has none."""

    path: Path
    header: list[str]
    rows: list[Row]

    def column(self, names: Sequence[str]) -> int | None:
        """The column with the first of these names that the header has."""
        keys = list(map(column_key, self.header))
        return next((keys.index(name) for name in names if name in keys), None)

    def chosen_column(self, name: str) -> int:
        """The column that `data.class_attribute` names."""
        if (column := self.column([column_key(name)])) is None:
            raise UserError(
                f"{self.path} has no column {name}. Set data.class_attribute to one of "
                f"{first_few(self.header, 12) or 'its header, which it lacks'}."
            )
        return column

    @property
    def split_column(self) -> int | None:
        """The column that gives each row's split, if there is one."""
        column = self.column(_SPLIT_COLUMNS)
        return column if any(split_named(row.cell(column)) for row in self.rows) else None

    def rows_of(self, split: str | None) -> list[Row]:
        """The rows of one split, if a column names splits, and otherwise all."""
        if (column := self.split_column) is None:
            return self.rows
        return [row for row in self.rows if split_named(row.cell(column)) == split]

    def image_name(self, row: Row, column: int) -> str:
        """The image that a row names. Raises ValueError for none, or for too many values."""
        if self.header and len(row.cells) > len(self.header):
            raise ValueError(f"it has {len(row.cells)} values for {len(self.header)} columns")
        if not row.cell(column):
            raise ValueError("it names no image")
        return row.cell(column)


def column_key(name: str) -> str:
    """A column's name without case, spaces, punctuation, or a unit in brackets."""
    return re.sub(r"[(\[].*[)\]]|[\W_]", "", name.casefold())


def number(text: str) -> float:
    """A cell's number, which may have a decimal comma."""
    if re.fullmatch(r"[1-9],\d{3}", text) and not text.endswith("000"):
        raise ValueError(f"{text} could have a decimal comma or a thousands separator")
    with suppress(ValueError):
        return float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    raise ValueError(f"{text!r} is not a number" if text else "a number is missing")


def is_number(text: str) -> bool:
    """Whether a cell looks like a number."""
    return bool(re.fullmatch(r"[-+]?[\d.,]+([eE][-+]?\d+)?", text))


def _rows(path: Path, text: str, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield Row(reader.line_num, cells)
    except csv.Error as error:
        raise UserError(f"{path}, line {reader.line_num}: {error}. Correct it.") from error


def _parse(path: Path, text: str) -> Table:
    # csv.Sniffer takes decimal commas for delimiters, and gives up at a title above the header.
    def first_rows(delimiter: str) -> list[Row]:
        return list(islice(_rows(path, text[: 2**15], delimiter), 30))

    def rows_split(delimiter: str) -> int:
        return sum(len(row.cells) > 1 for row in first_rows(delimiter))

    delimiter = max("\t;,|", key=rows_split)
    rows = list(_rows(path, text.rstrip("\x1a"), delimiter))
    widths = [len(row.cells) for row in rows[:30] if len(row.cells) > 1]
    width = max(multimode(widths), default=2)
    for position, row in enumerate(rows[:30]):
        if any(map(is_image_name, row.cells)):
            return Table(path, [], rows[position:])
        if len(row.cells) >= width:  # anything narrower above it is a title
            body = [other for other in rows[position + 1 :] if other.cells != row.cells]
            return Table(path, row.cells, body)
    return Table(path, [], [])


def read_table(path: Path) -> Table:
    """A whole CSV file. It may be separated by commas, semicolons, tabs or bars."""
    return _parse(path, read_text(path))


def table_starts(tree: Tree) -> Iterator[Table]:
    """The first rows of each table that may hold labels."""
    for path in tree.files(".csv", ".tsv", per_folder=50):
        if not _NOT_LABELS.search(path.name):
            with suppress(UserError):  # it is some other kind of table
                yield _parse(path, read_start(path))


def table_sources(tree: Tree, start: Table) -> list[Source]:
    """A table is one split, or has a column that names each row's."""
    if start.column(_SPLIT_COLUMNS) is not None:
        table = read_table(start.path)
        if (column := table.split_column) is not None:
            splits = dict.fromkeys(split_named(row.cell(column)) for row in table.rows)
            return [Source(split, table.path) for split in splits]
    return [tree.source(start.path)]
