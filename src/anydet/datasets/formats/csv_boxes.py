"""A CSV row per box: TensorFlow's with a header, or keras-retinanet's without one."""

from typing import NamedTuple

from anydet.datasets.findings import Problem
from anydet.datasets.formats import ONLY_CLASS, LabelFormat, Reading, register_format
from anydet.datasets.formats.parsing import tables
from anydet.datasets.formats.parsing.sniffing import with_damaged
from anydet.datasets.formats.parsing.tables import Row, Table, is_number, number
from anydet.datasets.formats.parsing.text_files import located_errors
from anydet.datasets.tree import Source, Tree, is_image_name
from anydet_runtime.errors import UserError, first_few

_CORNERS = (
    ("xmin", "x1", "minx", "left", "xtl"),
    ("ymin", "y1", "miny", "top", "ytl"),
    ("xmax", "x2", "maxx", "right", "xbr"),
    ("ymax", "y2", "maxy", "bottom", "ybr"),
)
_SIDES = (("bboxwidth", "bboxw", "w", "width"), ("bboxheight", "bboxh", "h", "height"))
_CORNER_AND_SIDES = (("bboxx", "x", "xmin", "left"), ("bboxy", "y", "ymin", "top"), *_SIDES)
_CENTRE_AND_SIDES = (("xcenter", "centerx", "cx"), ("ycenter", "centery", "cy"), *_SIDES)
_IMAGE_SIZE = (("imageheight", "imgheight", "height"), ("imagewidth", "imgwidth", "width"))


class _Columns(NamedTuple):
    """Where a table has what. `layout` is the names that the four of `box` were found by."""

    file: int
    label: int | None
    box: list[int]
    layout: tuple[tuple[str, ...], ...] = _CORNERS
    size: tuple[int | None, ...] = (None, None)  # the image's height and width


def _columns_by_position(cells: list[str]) -> _Columns | None:
    if not is_image_name(cells[0]):
        return None
    if len(cells) == 6 and all(map(is_number, cells[1:5])):
        return _Columns(0, 5, [1, 2, 3, 4])
    if len(cells) == 6 and all(map(is_number, cells[2:])):
        return _Columns(0, 1, [2, 3, 4, 5])
    if len(cells) == 8 and all(map(is_number, cells[1:3] + cells[4:])) and not is_number(cells[3]):
        return _Columns(0, 3, [4, 5, 6, 7], size=(2, 1))
    return None


def box_columns(table: Table) -> _Columns | None:
    """The columns of a table of boxes; None for any other table."""
    if not table.header:
        return next(filter(None, (_columns_by_position(r.cells) for r in table.rows[:2000])), None)
    cells = table.rows[0].cells if table.rows else []
    file = next((n for n, cell in enumerate(cells) if is_image_name(cell)), None)
    if file is None:
        file = table.column(tables.FILE_COLUMNS)
    label = table.column((*tables.CLASS_COLUMNS, "name", "type", "object"))
    for layout in (_CORNERS, _CORNER_AND_SIDES, _CENTRE_AND_SIDES):
        box = [column for column in map(table.column, layout) if column is not None]
        if file is not None and len(box) == 4:
            size = tuple(None if c in box else c for c in map(table.column, _IMAGE_SIZE))
            return _Columns(file, None if label == file else label, box, layout, size)
    return None


def discover(tree: Tree) -> list[Source]:
    """The tables of boxes in a dataset."""
    starts = filter(box_columns, tables.table_starts(tree))
    sources = [source for start in starts for source in tables.table_sources(tree, start)]
    return with_damaged(tree, sources, ".csv")


def _class_column(table: Table, columns: _Columns, chosen: str | None) -> int | None:
    if chosen:
        return None if chosen == "none" else table.chosen_column(chosen)
    if columns.label is not None:
        return columns.label
    known = {columns.file, table.split_column, *columns.box, *columns.size}
    if others := [name for n, name in enumerate(table.header) if name and n not in known]:
        raise UserError(
            f"{table.path} has the columns {first_few(others, 8)}. Set data.class_attribute to "
            "the one that holds the class, or to none for a single class."
        )
    return None


def _box(columns: _Columns, row: Row) -> list[float]:
    x, y, third, fourth = (number(row.cell(column)) for column in columns.box)
    if columns.layout is _CORNERS:
        return [x, y, third - x, fourth - y]
    if columns.layout is _CENTRE_AND_SIDES:
        return [x - third / 2, y - fourth / 2, third, fourth]
    return [x, y, third, fourth]


def read(source: Source, reading: Reading) -> None:
    """Add the images and boxes of a table. A row with only a file's name is background."""
    table, builder = tables.read_table(source.path), reading.builder
    if not (columns := box_columns(table)):
        raise UserError(
            f"{source.path} is not a table of boxes. It needs the columns filename, class, xmin, "
            "ymin, xmax and ymax."
        )
    builder.plain_boxes = columns.layout is _CORNER_AND_SIDES
    class_column = _class_column(table, columns, reading.settings.class_attribute)
    rows, boxes, first_rows = table.rows_of(source.split), [], dict[str, Row]()
    with located_errors(source.path) as place:
        for row in rows:
            place.now = f"line {row.line}"
            if not table.header and len(row.cells) > max(*columns.box, columns.label or 0) + 1:
                raise ValueError(f"it has {len(row.cells)} values, which is more than other rows")
            first_rows.setdefault(table.image_name(row, columns.file), row)
            if row.cell(class_column) or any(map(row.cell, columns.box)):
                boxes.append((row, _box(columns, row)))
        in_fractions = all(max(box) <= 1.01 for _, box in boxes)  # as in Open Images

        images = {}
        files = reading.images.find(list(first_rows))
        for (name, row), file in zip(first_rows.items(), files, strict=True):
            place.now = f"line {row.line}"
            height, width = (int(number(row.cell(column) or "0")) for column in columns.size)
            if in_fractions and not (height and width):
                height, width = reading.image_size(file)
            images[name] = builder.add_image(name, file, height, width)
        for row, box in boxes:
            place.now, image = f"line {row.line}", images[row.cell(columns.file)]
            if in_fractions:
                box = [v * side for v, side in zip(box, builder.size(image)[::-1] * 2, strict=True)]
            if label := ONLY_CLASS if class_column is None else row.cell(class_column):
                builder.add_object(image, builder.add_class(label), place.now, box)
            else:
                builder.findings.note(Problem.UNNAMED_OBJECT, f"{source.path} ({place.now})")


CSV_BOXES = register_format(LabelFormat("csv_boxes", discover, read, single_file=True))
