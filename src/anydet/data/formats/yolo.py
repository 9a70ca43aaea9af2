"""YOLO boxes and polygons: a text file per image, in fractions of its size."""

import re
from pathlib import Path

from anydet.data.audit.findings import Problem
from anydet.data.builder import IndexBuilder
from anydet.data.discovery.image_finder import shared_start, stem_of
from anydet.data.discovery.tree import Source, Tree, source_of, split_named
from anydet.data.formats import LabelFormat, Reading, register_format, yolo_project
from anydet.data.formats.text_files import located_errors, read_start, read_text
from anydet.data.formats.yolo_project import is_image_list, path_parts
from anydet.errors import UserError

_LINE = re.compile(r"\d+(\.0*)?([ \t,]+[-+]?[\d.][\d.,eE+-]*){4}")
_NOT_LABELS = re.compile("readme|licen[cs]e|notes?\\.", re.IGNORECASE)


def _label_files(tree: Tree) -> list[Path]:
    files = []
    for folder, names in tree.by_folder(".txt").items():
        names = [n for n in names if not (yolo_project.is_name_file(n) or _NOT_LABELS.match(n))]
        starts = [read_start(folder / name).strip() for name in names[:: len(names) // 20 + 1]]
        only_background = "labels" in path_parts(str(folder))[-2:] and not any(starts)
        if only_background or any(map(_LINE.match, starts)):
            paths = (folder / name for name in names)
            files += [p for p in paths if not (split_named(p.stem) and is_image_list(p))]
    return files


def _best_fits(place: str, candidates: set[Path], root: Path) -> set[Path]:
    """The candidates whose paths end most like `place`, which may be stale or another machine's."""

    def named(text: str) -> list[str]:
        return [part for part in path_parts(text) if part not in ("images", "labels")][::-1]

    def fit(candidate: Path) -> int:
        # Or a folder above it, since a split may have subfolders.
        above = [p for p in (candidate, *candidate.parents) if p.is_relative_to(root)]
        return max((shared_start(named(place), named(str(p))) for p in above), default=0)

    fits = {candidate: fit(candidate) for candidate in candidates}
    return {candidate for candidate, value in fits.items() if value == max(fits.values()) > 0}


def discover(tree: Tree) -> list[Source]:
    """The YOLO label files of a dataset, by split."""
    if not (files := _label_files(tree)):
        return []
    folders, sources, by_folder = {file.parent for file in files}, [], tree.sources(files)
    lists = {path for path in set(tree.files(".txt")) - set(files) if is_image_list(path)}
    for split, places in yolo_project.split_places(tree, files[0].parent).items():
        fitting = set().union(*(_best_fits(place, folders | lists, tree.root) for place in places))
        sources += [Source(split, path, tuple(files)) for path in sorted(fitting & lists)]
        # A split that the folders' own names contradict has a stale path that fits by chance.
        own = [file for file in files if file.parent in fitting]
        if own and len({source.split for source in tree.sources(own)}) == 1:
            sources.append(source_of(split, own))
    if not sources and not any(source.split for source in by_folder):
        named = [path for path in sorted(lists) if split_named(path.stem)]
        sources = [Source(split_named(path.stem), path, tuple(files)) for path in named]
    taken = {file for source in sources for file in source.files}
    settled = {source.split for source in sources}
    return sources + [s for s in by_folder if s.split not in settled and taken.isdisjoint(s.files)]


def _pairs(source: Source, reading: Reading) -> list[tuple[Path | None, str]]:
    """Each image with its label file. As in YOLO's own trainers, one without is background."""
    images, findings = reading.images, reading.builder.findings
    twins = images.twins(source.files)
    if source.path.is_dir():
        pairs = [(f, images.choose(f, twin)) for f, twin in zip(source.files, twins, strict=True)]
        return [*pairs, *((None, image) for image in images.neighbours(twins))]
    labels, stems = (
        dict(zip(twins, source.files, strict=True)),
        {stem_of(f.stem) for f in source.files},
    )
    names, listed = yolo_project.listed_images(source.path), []
    for name, image in zip(names, images.find(names), strict=True):
        if Path(image).exists() or stem_of(path_parts(name)[-1]) in stems:
            listed.append((labels.get(image), image))
        else:
            findings.note(Problem.ONLY_LISTED, f"{name} in {source.path}")
    return listed


def _numbers(line: str) -> list[float]:
    words = line.replace(
        ",", " " if "." in line else "."
    ).split()  # a decimal comma, or a separator
    if len(words) < 5:
        raise ValueError(f"it has {len(words)} values, and a box needs a class and four numbers")
    return [float(word) for word in words]


def _add_line(
    builder: IndexBuilder, row: int, label: int, number: int, values: list[float], boxes_only: bool
) -> None:
    height, width = builder.size(row)
    if boxes_only or len(values) <= 5:  # a fifth number is a confidence or a track
        values = values[:4]
    if min(values) > 1.5 or max(values) > 10:
        raise ValueError("its numbers look like pixels, and YOLO's are fractions of the image")
    values = [value * (height if n % 2 else width) for n, value in enumerate(values)]
    if len(values) == 4:
        x, y, box_width, box_height = values
        box = x - box_width / 2, y - box_height / 2, box_width, box_height
        builder.add_object(row, label, f"line {number}", box)
    else:
        builder.add_object(row, label, f"line {number}", polygons=[values])


def read(source: Source, reading: Reading) -> None:
    """Add the image and the objects of each YOLO label file."""
    builder, place_of_labels = reading.builder, source.files[0].parent
    names, names_file = yolo_project.class_names(reading.tree, place_of_labels)
    project = yolo_project.dataset_file(reading.tree, place_of_labels)
    keypoints = bool(project and "kpt_shape" in project[1])
    labels = builder.add_categories(names)
    for path, image in _pairs(source, reading):
        image_id = source.name_of(path or Path(image))
        row = builder.add_image(image_id, image, *reading.images.size(image, reading.settings.exif))
        if path is None:
            builder.findings.note(Problem.NO_LABEL_FILE, image)
            continue
        with located_errors(path) as place:
            for number, line in enumerate(read_text(path).splitlines(), 1):
                if not (line := line.partition("#")[0].strip()):
                    continue
                place.now = f"line {number}"
                category, *values = _numbers(line)
                if category not in labels:
                    if names or category < 0 or not category.is_integer():
                        known = f" in {names_file}" if names_file else ""
                        raise UserError(
                            f"{path}, line {number}: there is no class {category:g}{known}."
                        )
                    labels[int(category)] = builder.add_class(f"{category:g}", int(category))
                    builder.findings.note(Problem.UNNAMED_CLASSES, f"{category:g} in {path}")
                _add_line(builder, row, labels[int(category)], number, values, keypoints)


YOLO = register_format(LabelFormat("yolo", discover, read))
