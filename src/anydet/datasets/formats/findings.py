"""What the label readers note, beside the audit's findings."""

from collections.abc import Iterable
from enum import Enum

from anydet.datasets.audit.findings import Finding


class Quirk(Enum):
    """A way in which labels were interpreted. A value is what was counted, and the action taken."""

    EXTRA_NUMBERS = "YOLO lines with a confidence or a track id", "read without it"
    KEYPOINTS = "YOLO lines that look like a box and keypoints", "read as boxes"
    CLASS_LISTS = "folders that number their classes differently", "joined by class name"
    UPRIGHT_LABELS = (
        "images whose recorded size lacks the EXIF rotation that their labels have",
        "read with it, unless data.exif=ignore",
    )
    SEVERAL_ANNOTATIONS = (
        "tasks that were annotated more than once",
        "the ground truth is read, or else the latest",
    )
    CLASS_MAPS = (
        "masks whose values are classes",
        "each connected shape is an object, unless data.separate_masks=false",
    )
    UNUSED_NAMES = "class lists that do not cover the masks' values", "passed over"
    FOLDER_CLASSES = "masks beside their photos in class folders", "the folder gives their class"
    MASK_BACKGROUND = "masks whose background is not 0", "the value at their edges is background"
    NO_CLASS = "images without a class", "not used"
    SPELLINGS = "other spellings of a class", "joined with it, unless data.class_map names them"
    CODE_PAGE = "code pages that were guessed", "if names are misspelt, set data.encoding"


def code_pages_read(findings: Iterable[Finding]) -> str:
    """What to print after class names: ", read as cp1254", or nothing if all text is Unicode."""
    notes = (each for each in findings if each.kind == Quirk.CODE_PAGE.name.lower())
    names = sorted({example.split()[0] for note in notes for example in note.examples})
    return f", read as {' and '.join(names)}" if names else ""
