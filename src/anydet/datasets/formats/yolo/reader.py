"""YOLO boxes, polygons and keypoints: a text file per image, in fractions of its size."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from anydet.datasets.builder import IndexBuilder
from anydet.datasets.findings import Problem
from anydet.datasets.formats import LabelFormat, Reading, register_format
from anydet.datasets.formats.dota import is_dota
from anydet.datasets.formats.masks.files import masks_in
from anydet.datasets.formats.parsing.sniffing import label_texts, written_starts
from anydet.datasets.formats.parsing.text_files import located_errors, read_start
from anydet.datasets.formats.yolo import project as yolo_project
from anydet.datasets.formats.yolo.classes import ClassList, class_lists, disagree
from anydet.datasets.formats.yolo.lines import (
    START,
    Dialect,
    coordinates,
    dialect_of,
    label_lines,
    numbers,
)
from anydet.datasets.formats.yolo.negatives import negatives
from anydet.datasets.formats.yolo.poses import class_skeleton, given_shape, line_points
from anydet.datasets.formats.yolo.project import is_image_list, path_parts
from anydet.datasets.keypoints.collecting import Points
from anydet.datasets.tree import (
    Source,
    Tree,
    best_fits,
    shared_start,
    source_of,
    split_named,
    stem_of,
)
from anydet_runtime.errors import UserError
from anydet_runtime.skeleton import Skeleton


def _label_files(tree: Tree) -> list[Path]:
    files, blank = [], []
    for folder, names in label_texts(tree, START.search).items():
        starts = [read_start(folder / name).strip() for name in names[:: len(names) // 20 + 1]]
        if not any(starts):  # most images may be background
            starts = written_starts(folder, names)
        if any(map(is_dota, starts)):
            continue
        only_background = "labels" in path_parts(str(folder))[-2:] and not starts
        if only_background or any(map(START.search, starts)):
            paths = (folder / name for name in names)
            files += [p for p in paths if not (split_named(p.stem) and is_image_list(p))]
        elif not starts:
            beside = set(map(stem_of, tree.images.get(folder, ())))
            blank += [folder / name for name in names if stem_of(Path(name).stem) in beside]
    return files + blank if files else []


def _best_fits(place: str, candidates: set[Path], root: Path) -> set[Path]:
    """The candidates whose paths end most like `place`, which may be stale or another machine's."""

    def named(text: str) -> list[str]:
        return [part for part in path_parts(text) if part not in ("images", "labels")][::-1]

    def fit(candidate: Path) -> int:
        # Or a folder above it, since a split may have subfolders.
        above = [p for p in (candidate, *candidate.parents) if p.is_relative_to(root)]
        return max((shared_start(named(place), named(str(p))) for p in above), default=0)

    return set(best_fits({candidate: fit(candidate) for candidate in candidates}))


def _split_lists(tree: Tree, lists: set[Path], files: list[Path]) -> list[tuple[Path, str]]:
    """The lists of images that obj.data gives a split, and for other splits those so named."""
    given: dict[Path, str] = {}
    for split, place in yolo_project.darknet_lists(tree, files[0].parent).items():
        named = {path for path in lists if path.name.casefold() in path_parts(place)[-1:]}
        for path in sorted(_best_fits(place, named, tree.root)):
            given.setdefault(path, split)
    others = [(path, split_named(path.stem)) for path in sorted(lists) if path not in given]
    return [*given.items(), *((p, s) for p, s in others if s and s not in given.values())]


def discover(tree: Tree) -> list[Source]:
    """The YOLO label files of a dataset, by split."""
    if not (files := _label_files(tree)):
        return []
    folders, sources, by_folder = {file.parent for file in files}, [], tree.sources(files)
    lists = {path for path in set(tree.files(".txt")) - set(files) if is_image_list(path)}
    for split, places in yolo_project.split_places(
        tree, [files[0].parent, *sorted(folders)]
    ).items():
        fitting = set().union(*(_best_fits(place, folders | lists, tree.root) for place in places))
        sources += [Source(split, path, tuple(files)) for path in sorted(fitting & lists)]
        # A split that the folders' own names contradict has a stale path that fits by chance.
        own = [file for file in files if file.parent in fitting]
        if own and len({source.split for source in tree.sources(own)}) == 1:
            sources.append(source_of(split, own))
    if not sources and not any(source.split for source in by_folder):
        sources = [Source(s, path, tuple(files)) for path, s in _split_lists(tree, lists, files)]
    taken = {file for source in sources for file in source.files}
    settled = {source.split for source in sources}
    return sources + [s for s in by_folder if s.split not in settled and taken.isdisjoint(s.files)]


def _pairs(source: Source, reading: Reading) -> list[tuple[Path | None, str]]:
    """Each image with its label file. As in YOLO's own trainers, one without is background."""
    images, findings = reading.images, reading.builder.findings
    twins = images.twins(source.files)
    if source.path.is_dir():
        pairs = [(f, images.choose(f, twin)) for f, twin in zip(source.files, twins, strict=True)]
        background = [*images.neighbours(twins), *map(str, negatives(source, reading, twins))]
        masks = masks_in(images.tree) if background and images.tree else {}
        return [*pairs, *((None, image) for image in background if Path(image) not in masks)]
    labels = dict(zip(twins, source.files, strict=True))
    stems = {stem_of(file.stem) for file in source.files}
    names, listed = yolo_project.listed_images(source.path), []
    for name, image in zip(names, images.find(names), strict=True):
        if Path(image).exists() or stem_of(path_parts(name)[-1]) in stems:
            listed.append((labels.get(image), image))
        else:
            findings.note(Problem.ONLY_LISTED, f"{name} in {source.path}")
    return listed


def _add_line(
    builder: IndexBuilder, row: int, label: int, number: int, values: list[float], points: Points
) -> None:
    height, width = builder.size(row)
    if min(values) > 1.5 or max(values) > 10:
        raise ValueError("its numbers look like pixels, and YOLO's are fractions of the image")
    values = [value * (height if n % 2 else width) for n, value in enumerate(values)]
    if len(values) == 4:
        x, y, box_width, box_height = values
        box = x - box_width / 2, y - box_height / 2, box_width, box_height
        builder.add_object(row, label, f"line {number}", box, keypoints=points)
    else:
        builder.add_object(row, label, f"line {number}", polygons=[values])


class _Folder(NamedTuple):
    """How the label files of one folder are read."""

    classes: ClassList
    labels: dict[int, int]  # the builder's, by class number
    dialect: Dialect
    skeleton: Callable[[int], Skeleton]  # of a class number, if the dialect has a pose


def _skeleton(
    yaml: Path, keys: dict[str, Any], classes: ClassList, pose: Any, number: int
) -> Skeleton:
    with located_errors(yaml, "its keypoints"):
        return class_skeleton(keys, pose.points, number, classes.names.get(number))


def _dialect(yaml: Path, keys: dict[str, Any], files: list[Path], builder: IndexBuilder) -> Dialect:
    wanted = builder.points.wanted
    if "kpt_shape" in keys:
        with located_errors(yaml, "its keypoints"):
            return Dialect(keypoints=True, pose=given_shape(keys["kpt_shape"]) if wanted else None)
    dialect = dialect_of(files, wanted)
    if dialect.keypoints and not wanted:
        builder.findings.note(Problem.KEYPOINTS, str(files[0].parent))
    return dialect if wanted else dialect._replace(pose=None)


def _folders(paths: list[Path], reading: Reading) -> dict[Path, _Folder]:
    builder, files = reading.builder, defaultdict(list)
    for path in paths:
        files[path.parent].append(path)
    lists = class_lists(reading.tree, list(files))
    if disagree(list(lists.values())):
        builder.findings.note(Problem.CLASS_LISTS, *map(str, lists))
        labels = {
            folder: {number: builder.add_class(name) for number, name in own.names.items()}
            for folder, own in lists.items()
        }
    else:
        names = {number: name for own in lists.values() for number, name in own.names.items()}
        labels = dict.fromkeys(lists, builder.add_categories(names))
    yaml = yolo_project.dataset_file(reading.tree, paths[0].parent)
    keys = yolo_project.read_dataset_file(yaml) if yaml else {}
    folders = {}
    for folder, own_files in files.items():
        dialect = _dialect(yaml or folder, keys, own_files, builder)
        skeleton = cache(partial(_skeleton, yaml or folder, keys, lists[folder], dialect.pose))
        folders[folder] = _Folder(lists[folder], labels[folder], dialect, skeleton)
    return folders


def _declare_points(builder: IndexBuilder, folders: dict[Path, _Folder]) -> None:
    """Without a YAML, each folder has shown its own number of points, and they must agree."""
    posed = [
        (path, folder, pose) for path, folder in folders.items() if (pose := folder.dialect.pose)
    ]
    for path, folder, pose in posed:
        first, _, usual = posed[0]
        if pose.points != usual.points:
            raise UserError(
                f"The lines in {first} have {usual.points} keypoints, and those in {path} have "
                f"{pose.points}. Export both with the same points."
            )
        builder.points.declared |= {label: folder.skeleton(n) for n, label in folder.labels.items()}


def _add_file(builder: IndexBuilder, row: int, path: Path, folder: _Folder) -> None:
    (names, names_file), labels, dialect, skeleton_of = folder
    with located_errors(path) as place:
        for number, line in label_lines(path):
            place.now = f"line {number}"
            category, *values = numbers(line)
            if category not in labels:
                if names or category < 0 or not category.is_integer():
                    known = f" in {names_file}" if names_file else ""
                    raise UserError(
                        f"{path}, line {number}: there is no class {category:g}{known}."
                    )
                labels[int(category)] = builder.add_class(f"{category:g}", int(category))
                builder.findings.note(Problem.UNNAMED_CLASSES, f"{category:g} in {path}")
            shape = coordinates(values, dialect)
            if len(shape) < len(values) and not dialect.keypoints:
                builder.findings.note(Problem.EXTRA_NUMBERS, f"{path} (line {number})")
            points: Points = {}
            if dialect.pose:
                skeleton = skeleton_of(int(category))
                points = line_points(values[4:], dialect.pose, skeleton, builder.size(row))
            elif dialect.keypoints and any(values[4:]):
                builder.points.marked.add(row)
            _add_line(builder, row, labels[int(category)], number, shape, points)


def read(source: Source, reading: Reading) -> None:
    """Add the image and the objects of each YOLO label file."""
    builder, pairs = reading.builder, _pairs(source, reading)
    folders = _folders([path for path, _ in pairs if path] or [source.files[0]], reading)
    image_ids = set()
    for path, image in pairs:
        image_id = source.name_of(path or Path(image))
        if path is None and image_id in image_ids:
            image_id = f"{Path(image).parent.name}/{image_id}"
        image_ids.add(image_id)
        row = builder.add_image(image_id, image, *reading.image_size(image))
        if path is None:
            builder.findings.note(Problem.NO_LABEL_FILE, image)
        else:
            _add_file(builder, row, path, folders[path.parent])
    _declare_points(builder, folders)


YOLO = register_format(LabelFormat("yolo", discover, read))
