"""A label format: a `.boxes` file per split, whose lines are `IMAGE CLASS X Y WIDTH HEIGHT`."""

import shlex

import anydet


def discover(tree: anydet.Tree) -> list[anydet.Source]:
    """The label files. A name such as `val.boxes` tells the split."""
    return [tree.source(path) for path in tree.files(".boxes")]


def read(source: anydet.Source, reading: anydet.Reading) -> None:
    """Add one file's images and objects. The audit then checks them, as for any format."""
    builder, rows = reading.builder, {}
    lines = source.path.read_text(encoding="utf-8-sig").splitlines()
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            image, name, *box = shlex.split(line)
            if image not in rows:
                (file,) = reading.images.find([image])
                rows[image] = builder.add_image(image, file)
            builder.add_object(rows[image], builder.add_class(name), number, list(map(float, box)))
        except ValueError as error:
            raise anydet.UserError(f"{source.path}, line {number}: {error}.") from error


anydet.register_format(anydet.LabelFormat("box_lines", discover, read, single_file=True))
