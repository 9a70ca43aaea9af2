"""A writer per label format, which saves a random dataset as its tool does, quirks included."""

from support.label_writers import (
    coco,
    createml,
    cvat,
    dota,
    kitti,
    label_studio,
    labelme,
    masks,
    supervisely,
    tables,
    tfrecord,
    via,
    voc,
    yolo,
)
from support.label_writers.saver import Saver, encoded
from support.label_writers.tfrecord import framed, record

__all__ = ["CLASS_WRITERS", "WRITERS", "Saver", "encoded", "framed", "record"]

# Each writer's format, and whether it holds class names and masks.
WRITERS = {
    coco.write_coco: ("coco", True, True),
    voc.write_voc: ("voc", True, False),
    voc.write_voc_polygons: ("voc", True, True),
    cvat.write_cvat: ("cvat", True, True),
    yolo.write_yolo: ("yolo", True, True),
    via.write_via: ("via", True, True),
    labelme.write_labelme: ("labelme", True, True),
    masks.write_id_maps: ("masks", False, True),
    masks.write_mask_files: ("masks", False, True),
    masks.write_class_maps: ("masks", True, True),
    tfrecord.write_tfrecord: ("tfrecord", True, True),
    label_studio.write_label_studio: ("label_studio", True, True),
    createml.write_createml: ("createml", True, False),
    supervisely.write_supervisely: ("supervisely", True, True),
    tables.write_csv_boxes: ("csv_boxes", True, False),
    kitti.write_kitti: ("kitti", True, False),
    dota.write_dota: ("dota", True, False),
}

# The formats that give each image one class.
CLASS_WRITERS = {
    tables.write_csv_classes: "csv_classes",
    labelme.write_labelme_flags: "labelme_flags",
    label_studio.write_label_studio_choices: "label_studio_choices",
}
