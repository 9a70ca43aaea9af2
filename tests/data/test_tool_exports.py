"""What CVAT, Label Studio, VIA, roLabelImg and spreadsheets write."""

import math

import pytest
from PIL import Image
from support.datasets import (
    bitmap,
    kinds,
    load,
    write_class_folders,
    write_coco,
    write_image,
    write_json,
)
from support.label_writers import WRITERS, Saver
from support.readings import objects, train, write_text

from anydet.datasets.formats.unread import unread_format
from anydet.datasets.tree import Tree
from anydet_runtime.errors import UserError

TURNED = [("rod", 17, 13, 6, 20)]  # 10, 20, 20, 6 by a quarter turn


def one_image_coco(root, *items, categories=("rod",), name="a.png", **rest):
    content = {
        "images": [{"id": 1, "file_name": name, "width": 64, "height": 48}],
        "categories": [{"id": n, "name": name} for n, name in enumerate(categories, 1)],
        "annotations": [{"id": n, "image_id": 1, **item} for n, item in enumerate(items)],
    }
    write_json(root / "labels.json", content | rest)


def test_a_turned_box_in_coco(tmp_path):
    write_image(tmp_path / "a.png")
    item = {"category_id": 1, "bbox": [10, 20, 20, 6], "segmentation": []}
    one_image_coco(
        tmp_path, *(item | {"attributes": {"rotation": r}} for r in (90.0, "90", "left"))
    )
    assert objects(train(tmp_path)) == [*TURNED * 2, ("rod", 10, 20, 20, 6)]


@pytest.mark.parametrize(
    "shape",
    [
        f"<robndbox><cx>20</cx><cy>23</cy><w>20</w><h>6</h><angle>{math.pi / 2}</angle></robndbox>",
        "<bndbox><xmin>10</xmin><ymin>20</ymin><xmax>30</xmax><ymax>26</ymax></bndbox><attributes>"
        "<attribute><name>rotation</name><value>270.0</value></attribute></attributes>",
    ],
)
def test_a_turned_box_in_voc(tmp_path, shape):
    write_image(tmp_path / "a.png")
    item = f"<object><name>rod</name>{shape}</object>\n"
    write_text(tmp_path / "a.xml", f"<annotation>\n{item}</annotation>")
    assert objects(train(tmp_path)) == TURNED
    write_text(tmp_path / "a.xml", f"<annotation>\n{item}{item.replace('20', 'x')}</annotation>")
    with pytest.raises(UserError, match=r"a\.xml, object 2: .*line 3"):
        train(tmp_path)


def test_vias_coco_export_without_classes(tmp_path):
    write_image(tmp_path / "a.png")
    outline = {"image_id": "1", "segmentation": [1, 2, 9, 2, 9, 8]}
    point = {"segmentation": [[]], "bbox": [], "area": [], "keypoints": [3, 3, 2]}
    one_image_coco(tmp_path, outline, point, categories=())
    dataset = load(tmp_path, ("train",))
    assert objects(dataset.splits["train"]) == [("object", 1, 2, 8, 6)]
    assert kinds(dataset) == {"not_an_object": 1}
    one_image_coco(tmp_path, outline, outline | {"category_id": 2}, categories=("a", "b"))
    assert kinds(load(tmp_path, ("train",)))["unnamed_object"] == 1


@pytest.mark.parametrize(
    ("box", "contributor", "size"),
    [
        ([5, 40, 20, 20], "", (64, 48)),
        ([5, 5, 20, 20], "Label Studio", (64, 48)),
        ([40, 5, 20, 20], "Label Studio", (48, 64)),
        ([5, 5, 20, 20], "", (48, 64)),
    ],
)
def test_a_recorded_size_without_the_rotation_that_the_labels_have(
    tmp_path, box, contributor, size
):
    exif = Image.Exif()
    exif[274] = 6
    write_image(tmp_path / "a.jpg", exif=exif)
    info = {"contributor": contributor}
    one_image_coco(tmp_path, {"category_id": 1, "bbox": box}, name="a.jpg", info=info)
    index = train(tmp_path)
    assert (index.size(0), bool(index.upright[0])) == (size, size == (64, 48))
    assert objects(index) == [("rod", *box)]


def test_cocos_own_folder_has_files_for_other_tasks(tmp_path):
    folder = write_coco(tmp_path, images=2) / "annotations"
    for split in ("train", "val"):
        for name in (f"person_keypoints_{split}", f"captions_{split}", f"{split}_captions"):
            write_json(folder / f"{name}.json", {"images": [], "annotations": []})
    assert [len(index.labels) for index in load(tmp_path).splits.values()] == [4, 4]


@pytest.mark.parametrize(
    "name",
    ["coco", "voc", "via", "labelme", "label_studio", "createml", "supervisely", "csv_boxes"],
)
def test_a_validation_split_of_blank_files_stops_the_run(tmp_path, name):
    saver = Saver(tmp_path, 0)
    saver.folders = {"train": "train", "val": "val"}
    saver.pick = lambda *options: options[0]
    next(write for write, about in WRITERS.items() if about[0] == name)(saver)
    files = [p for p in (tmp_path / "val").rglob("*") if p.suffix in (".json", ".xml", ".csv")]
    for blank in (b"", bytes(64)):
        for path in files:
            path.write_bytes(blank)
        with pytest.raises(UserError, match=r"val.*\.(json|xml|csv)"):
            load(tmp_path)


def test_a_box_that_cvat_groups_with_a_polygon_only_bounds_it(tmp_path):
    write_image(tmp_path / "a.png")
    shapes = (
        '<box label="a" xtl="9" ytl="10" xbr="31" ybr="30" group_id="1"/>'
        '<polygon label="a" points="10,10;30,10;10,30" group_id="1"/>'
    )
    image = f'<image name="a.png" width="64" height="48">{shapes}</image>'
    write_text(tmp_path / "annotations.xml", f"<annotations>{image}</annotations>")
    assert objects(index := train(tmp_path)) == [("a", 9, 10, 22, 20)]
    assert bitmap(index, 0).sum() == pytest.approx(200, abs=12)


def test_each_video_of_a_cvat_project_has_its_size_and_its_empty_frames(tmp_path):
    tasks, tracks = "", ""
    videos = [
        ("Train", (0, 2, 4), (64, 48)),
        ("Train", (6, 8), (40, 60)),
        ("Validation", (0, 2), (50, 30)),
    ]
    for subset, frames, (width, height) in videos:
        tasks += (
            f"<task><size>{len(frames)}</size><subset>{subset}</subset>"
            "<frame_filter>step=2</frame_filter><original_size>"
            f"<width>{width}</width><height>{height}</height></original_size></task>"
        )
        box = f'<box frame="{frames[0]}" outside="0" xtl="1" ytl="2" xbr="9" ybr="9"/>'
        tracks += f'<track label="a" subset="{subset}">{box}</track>'
        for frame in frames[:2]:  # the third was deleted
            write_image(tmp_path / f"images/{subset}/frame_{frame:06d}.PNG", (width, height))
    meta = f"<meta><project><tasks>{tasks}</tasks></project></meta>"
    write_text(tmp_path / "annotations.xml", f"<annotations>{meta}{tracks}</annotations>")
    dataset = load(tmp_path)
    sizes = [index.sizes.tolist() for index in dataset.splits.values()]
    assert sizes == [[[48, 64]] * 2 + [[60, 40]] * 2, [[30, 50]] * 2]
    assert kinds(dataset)["empty_image"] == 3


def test_label_studios_shapes_and_which_annotation_counts(tmp_path):
    def annotation(*values, **rest):
        region = {"from_name": "label", "original_width": 200, "original_height": 100}
        return {"result": [region | {"value": value} for value in values], **rest}

    box = {"x": 10, "y": 10, "width": 20, "height": 10, "rectanglelabels": ["a"]}
    oval = {"x": 50, "y": 50, "radiusX": 10, "radiusY": 5, "ellipselabels": ["b"]}
    point = {"x": 1, "y": 1, "width": 0.3, "keypointlabels": ["c"]}
    annotations = [
        [annotation(box, box | {"rotation": 90}, oval, point)],
        [annotation(box, updated_at="2025-02-01"), annotation(oval, updated_at="2025-01-01")],
        [annotation()],
        [],
    ]
    tasks = []
    for number, own in enumerate(annotations):
        write_image(tmp_path / f"{number}.png", (200, 100), [(number, 1, 5, 5)])
        tasks.append({"id": number, "annotations": own, "data": {"photo": f"/x/{number}.png"}})
    write_json(tmp_path / "export.json", tasks)
    dataset, plain = load(tmp_path, ("train",)), ("a", 20, 10, 40, 10)
    expected = [plain, ("a", 10, 10, 10, 40), ("b", 80, 45, 40, 10), plain]
    assert objects(dataset.splits["train"]) == expected and len(dataset.splits["train"]) == 3
    assert set(kinds(dataset)) >= {"not_an_object", "several_annotations", "unlabelled_image"}


@pytest.mark.parametrize(
    "text",
    [
        "Boxes of May\n\nFile Name;Label;X min;Y min;X max;Y max\na.png;007;16,0;12;48;24\n;;;;;",
        "ImageID,LabelName,XMin,XMax,YMin,YMax\na,007,0.25,0.75,0.25,0.5",
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name\n007,16,12,32,12,a.png",
        "/old/a.png,16,12,48,24,007",
    ],
)
def test_tables_of_boxes(tmp_path, text):
    write_image(tmp_path / "a.png")
    write_text(tmp_path / "boxes.csv", text)
    assert objects(train(tmp_path)) == [("007", 16, 12, 32, 12)]


@pytest.mark.parametrize(
    ("task", "text", "cause"),
    [
        ("boxes", "a.png,1,n/a,9,9,x\na.png,1,2,9,9,x", "line 1: 'n/a' is not a number"),
        ("boxes", "a.png,1,2,9,9,x\n\na.png,1,2,9,,x", "line 3: a number is missing"),
        ("boxes", "file,xmin,ymin,xmax,ymax,fruit\na.png,1,2,9,9,fig", "data.class_attribute"),
        ("classes", "filename,cat,dog\na.png,1,1", "line 2: a.png has the classes cat, dog"),
        ("classes", "filename,label\na.png,cat\na.png,dog", "line 3: a.png has the classes"),
        ("classes", "filename,age,breed\na.png,3,pug", "age, breed. Set data.class_attribute"),
    ],
)
def test_mistakes_in_tables_name_their_line(tmp_path, task, text, cause):
    write_image(tmp_path / "a.png")
    write_text(tmp_path / "labels.csv", text)
    with pytest.raises(UserError, match=rf"labels\.csv.*{cause}"):
        train(tmp_path, task=task)


def test_a_splits_table_that_lacks_its_columns_stops_the_run(tmp_path):
    for split, text in (("train", "filename,label\na.png,cat"), ("val", "filename\na.png")):
        write_image(tmp_path / split / "a.png")
        write_text(tmp_path / f"{split}.csv", text)
    with pytest.raises(UserError, match=r"val\.csv .*no column of classes"):
        load(tmp_path, task="classes")


def test_a_table_beside_folders_counts_only_if_they_are_not_its_classes(tmp_path):
    write_class_folders(tmp_path, {"a": 2, "b": 2})
    for labels, classes in (("1122", ("a", "b")), ("1212", ("1", "2"))):
        paths = "a/0.JPG", "a/1.JPG", "b/0.JPG", "b/1.JPG"
        rows = [f"{path},{label}" for path, label in zip(paths, labels, strict=True)]
        write_text(tmp_path / "about.csv", "\n".join(["path,label", *rows]))
        assert train(tmp_path, task="classes").classes.names == classes


def test_kitti_splits_come_from_its_lists(tmp_path):
    for number, split in enumerate(("train", "val")):
        for folder in ("training", "testing"):
            write_image(tmp_path / f"{folder}/image_2/00000{number}.png")
        line = f"Car 0 0 0 {number} 2 10 12 1 1 1 0 0 0 0"
        write_text(tmp_path / f"training/label_2/00000{number}.txt", line)
        write_text(tmp_path / f"ImageSets/{split}.txt", f"00000{number}")
    val = load(tmp_path).splits["val"]
    assert objects(val) == [("Car", 1, 2, 9, 10)] and "training" in val.file(0)


def test_a_format_that_is_not_read_is_named_with_the_export_to_use(tmp_path):
    write_text(tmp_path / "via.csv", "filename,file_size,region_shape_attributes\na.png,9,{}")
    assert "VIA's CSV, which is not read. Export" in unread_format(Tree(tmp_path))
