"""A CSV row per image, with its class in one column, as on Kaggle, or one-hot, as Roboflow's."""

import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from anydet.datasets.formats import LabelFormat, Reading, folders, register_format
from anydet.datasets.formats.csv_boxes import box_columns
from anydet.datasets.formats.parsing import tables
from anydet.datasets.formats.parsing.image_finder import ImageFinder
from anydet.datasets.formats.parsing.sniffing import with_damaged
from anydet.datasets.formats.parsing.tables import Row, Table
from anydet.datasets.formats.parsing.text_files import located_errors
from anydet.datasets.tree import Source, Tree, is_image_name, stem_of
from anydet_runtime.errors import UserError, first_few

_YES = re.compile(r"1([.,]0*)?|true|yes", re.IGNORECASE)
_NO = re.compile(r"(0([.,]0*)?|false|no)?", re.IGNORECASE)
_GEOMETRY = ("bbox", "boxes", "encodedpixels", "rle", "regionshapeattributes", "segmentation")

ClassesOf = Callable[[Row], list[str]]


def _file_column(table: Table, tree: Tree | None) -> int | None:
    """The column of names with an image's suffix, or else of the stems of images in `tree`."""
    rows, width = table.rows[:20], len(table.header) or 2
    for column in range(width):
        if sum(is_image_name(row.cell(column)) for row in rows) * 2 > len(rows):
            return column
    named = table.column(tables.FILE_COLUMNS)
    if not tree or not tree.images:
        return named
    candidates = [n for n, name in enumerate(table.header) if name] if named is None else [named]
    for column in candidates:
        values = {stem_of(row.cell(column).rpartition("/")[2]) for row in rows}
        if len(values & tree.stems) * 2 > len(rows):
            return column
    return None


def _in_column(column: int) -> ClassesOf:
    return lambda row: [row.cell(column)] if row.cell(column) else []


def _other_columns(table: Table, file: int) -> list[int]:
    taken = file, table.split_column
    if not table.header:
        return [n for n in range(max(len(row.cells) for row in table.rows)) if n not in taken]
    return [n for n, name in enumerate(table.header) if name and n not in taken]


def _stated_classes(table: Table, file: int) -> ClassesOf | None:
    """How to get a row's classes, if the header leaves no doubt."""
    others = _other_columns(table, file)

    def is_tick(text: str) -> bool:
        return bool(_YES.fullmatch(text) or _NO.fullmatch(text))

    first_rows = table.rows[:20]
    binary = [n for n in others if all(is_tick(row.cell(n)) for row in first_rows[:5])]

    def ticked(row: Row) -> list[str]:
        for column in binary:
            if not is_tick(text := row.cell(column)):
                raise ValueError(f"{table.header[column]} is {text!r}, and not 0 or 1")
        names = [table.header[n] for n in binary if _YES.fullmatch(row.cell(n))]
        return [name for name in names if name != "Unlabeled"]  # Roboflow's column for none

    if table.header and len(binary) == len(others) > 1:
        return ticked
    if (column := table.column(tables.CLASS_COLUMNS)) is not None and column != file:
        return _in_column(column)
    # Beside other columns, these could be any attributes, unless each row has one of them.
    ticks = [[n for n in binary if _YES.fullmatch(row.cell(n))] for row in first_rows]
    is_one_hot = set(map(len, ticks)) == {1} and len(set(map(tuple, ticks))) > 1
    return ticked if table.header and is_one_hot else None


def _cuts_across_folders(table: Table, file: int, tree: Tree) -> bool:
    """Whether some folder's images have several classes, so that the folders are not classes."""
    if not (classes_of := _stated_classes(table, file)):
        return False
    classes = defaultdict(set)
    try:
        paths = ImageFinder(tree, table.path, "train").find([r.cell(file) for r in table.rows])
        for row, path in zip(table.rows, map(Path, paths), strict=True):
            if path.exists():
                classes[path.parent].add(tuple(classes_of(row)))
    except (UserError, ValueError):
        return False
    return any(len(names) > 1 for names in classes.values())


def discover(tree: Tree) -> list[Source]:
    """The tables that give images their classes. One that only describes class folders is left."""
    found = []
    for table in tables.table_starts(tree):
        has_geometry = table.column(_GEOMETRY) is not None or box_columns(table)
        if has_geometry or not table.rows:
            continue
        file = _file_column(table, tree)
        holds_json = any(cell.startswith(("[{", "{")) for cell in table.rows[0].cells)
        if file is not None and _other_columns(table, file) and not holds_json:
            found.append((table, file))
    if not found or (
        folders.discover(tree) and not any(_cuts_across_folders(*f, tree) for f in found)
    ):
        return []
    stated = [table for table, file in found if _stated_classes(table, file)]
    splits = {None, *(tree.split_at(table.path) for table in stated)}

    def holds_classes(table: Table) -> bool:
        # A competition's test table has the columns of the training table, without the class.
        is_part = any(set(table.header) < set(other.header) for other, _ in found)
        is_needed = not stated or tree.split_at(table.path) not in splits
        return table in stated or (is_needed and not is_part)

    found = [(table, file) for table, file in found if holds_classes(table)]
    sources = [source for table, _ in found for source in tables.table_sources(tree, table)]
    return with_damaged(tree, sources, ".csv")


def _classes(table: Table, file: int, chosen: str | None) -> ClassesOf:
    if chosen:
        return _in_column(table.chosen_column(chosen))
    if classes_of := _stated_classes(table, file):
        return classes_of
    if not (others := _other_columns(table, file)):
        raise UserError(f"{table.path} names images, and has no column of classes. Add one.")
    # Captions and measurements differ from row to row.
    values = {row.cell(column) for row in table.rows for column in others}
    if len(others) == 1 and len(values) <= max(len(table.rows) / 2, 10):
        return _in_column(others[0])
    raise UserError(
        f"{table.path} has the columns {first_few(table.header, 12) or 'of no header'}. Set "
        "data.class_attribute to the one that holds the class."
    )


def read(source: Source, reading: Reading) -> None:
    """Add each image of a table, with its class."""
    table, builder = tables.read_table(source.path), reading.builder
    if not table.rows or (file := _file_column(table, reading.images.tree)) is None:
        raise UserError(
            f"{source.path} has no column that names the images. Give it the header filename, or "
            f"set data.{reading.images.split}.images to their folder."
        )
    classes_of = _classes(table, file, reading.settings.class_attribute)
    classes: dict[str, list[str]] = {}
    with located_errors(source.path) as place:
        for row in table.rows_of(source.split):
            place.now = f"line {row.line}"
            name = table.image_name(row, file)
            classes[name] = list(dict.fromkeys([*classes.get(name, ()), *classes_of(row)]))
            if len(classes[name]) > 1:
                raise ValueError(
                    f"{name} has the classes {first_few(classes[name])}, and a classifier learns "
                    "one per image"
                )
    for (name, own), path in zip(classes.items(), reading.images.find(list(classes)), strict=True):
        builder.add_classified_image(name, path, own)


register_format(LabelFormat("csv_classes", discover, read, has_boxes=False, single_file=True))
