"""Label formats that are recognised and not read, with the export to use instead."""

import re

from anydet.datasets.formats.parsing.text_files import read_start
from anydet.datasets.tree import Tree

# A suffix, what the start of such a file has, the format, and what to do.
_KNOWN = (
    (".csv", r"region_shape_attributes", "VIA's CSV", "Export the annotations as JSON"),
    (".csv", r"(rectangle|polygon|brush)labels", "Label Studio's CSV", "Export JSON or COCO"),
    (".csv", r"(?i)^.*EncodedPixels", "a table of run lengths", "Convert it to COCO"),
    (
        ".csv",
        r"(?i)^.*\bbbox(es)?\b",
        "a table with each box in one cell",
        "Give it the columns xmin, ymin, xmax and ymax",
    ),
    (".json", r'"vid_list"\s*:', "a VIA 3 project", "Convert it to COCO"),
    (
        ".json",
        r'"dm_format_version"|"label_id"\s*:',
        "Datumaro's JSON",
        "Export COCO or CVAT for images",
    ),
    (".json", r'"framesCount"\s*:', "a Supervisely video", "Export its frames as images, in COCO"),
    (".json", r'"boundingBox"\s*:', "VoTT's JSON", "Export Pascal VOC or CSV"),
    (".json", r'"(box2d|poly2d)"\s*:', "Scalabel's or BDD100K's JSON", "Convert it to COCO"),
    (".json", r'"imgHeight"\s*:', "Cityscapes' polygons", "Convert them to COCO"),
    (".json", r'"(Labeled Data|data_row)"\s*:', "Labelbox's JSON", "Convert it to COCO"),
    (".ndjson", r'"data_row"\s*:', "Labelbox's NDJSON", "Convert it to COCO"),
    (".ndjson", r'"class_names"\s*:', "Ultralytics' NDJSON", "Export YOLO"),
    (".manifest", r'"source-ref"\s*:', "a SageMaker manifest", "Convert it to COCO"),
    (".geojson", r'"geometry"\s*:', "GeoJSON", "Convert it to COCO, in pixels"),
    (
        ".txt",
        r"(?i)^\S.*\.(jpe?g|png) \d+,\d+,\d+,\d+,\d+",
        "YOLO for Keras",
        "Export YOLO for Darknet, or COCO",
    ),
)


def unread_format(tree: Tree) -> str | None:
    """A sentence, without its full stop, that names a file in such a format, and what to do."""
    for suffix, sign, name, cure in _KNOWN:
        for folder, names in list(tree.by_folder(suffix).items())[:50]:
            for path in (folder / file for file in names[:3]):
                if re.search(sign, read_start(path)):
                    return f"{path} is {name}, which is not read. {cure}"
    return None
