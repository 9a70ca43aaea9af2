"""What reading and auditing found, and what was done about it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from enum import Enum

import numpy as np

from anydet.base.finding import Finding

_NOT_SCORED = "left out of the scores"


class Problem(Enum):
    """A value is what was counted, and the action taken."""

    MISSING_IMAGE = "images that are not found", "dropped"
    CORRUPT_IMAGE = "images that cannot be read", "dropped"
    WRONG_SIZE = "images without the shape that their labels record", "dropped"
    SHARED_IMAGE_ID = "different images with one id", "dropped"
    EMPTY_BOX = "boxes that are empty, inverted or outside their image", "dropped"
    UNKNOWN_IMAGE = "annotations of an image that is not listed", "dropped"
    UNNAMED_OBJECT = "objects without a class", "dropped"

    EMPTY_IMAGE = "images without objects", "kept as background"
    NO_LABEL_FILE = "images without a label file", "kept as background"
    UNLABELLED_IMAGE = "images that no label mentions", "not used"
    ONLY_LISTED = "listed names with neither an image nor labels", "skipped"
    ABSENT_SHARD = "gaps in the numbers of the shards", "the others are read"
    REPEATED_IMAGE = "images listed twice", "their objects joined"
    SHARED_OBJECT_ID = "annotations that repeat an id", "kept, since ids are not used"
    DUPLICATE_IMAGE = "copies of another image of their split", "kept"
    LEAKED_IMAGE = "images that are also in training", _NOT_SCORED
    LEAKED_COPY = "augmented copies of a photo that is also in training", _NOT_SCORED
    LEAKED_NEAR_DUPLICATE = "near-duplicates of training images", _NOT_SCORED
    LEAKED_GROUP = "images whose data.group_by group is also in training", _NOT_SCORED
    TRAINED_ON = (
        "WARNING: the model is scored on images that it has trained on",
        "kept, as data.score_seen=true, so the scores say nothing about new images",
    )
    UNKNOWN_SPLIT = (
        "WARNING: the model may have trained on images that it is scored on",
        "its file stores no split, so this one is right only if the data is as it was in training",
    )
    UNCHECKED_PRELABELS = (
        "pre-labelled images that nobody has changed or checked",
        "left out; mark the right ones in the column checked of label_next.csv",
    )
    TRAINED_PRELABELS = (
        "pre-labelled images that nobody has changed or checked",
        "trained on, as data.train_on_prelabels=true, and never scored",
    )
    KEPT_SPLIT = (
        "images that keep the side they had in the model's training",
        "data.val_fraction and data.split_seed place the new images alone",
    )
    ALL_ALIKE = (
        "images so alike that none could be held out if they stayed together",
        "a run of neighbours in name order is held out; data.group_by can name their videos",
    )
    ONE_SCENE = (
        "WARNING: held-out images that nearly repeat training images",
        "kept, as all show one scene; the scores hold for that scene alone",
    )
    UNGROUPED_IMAGE = "images that data.group_by does not match", "each is a group of its own"
    REPEATED_OBJECT = "objects that two label sets both have", "kept once"
    RESIZED_IMAGE = "images resized after labelling", "labels scaled with them"
    FURTHER_PAGES = "files with further pages or frames", "only the first is read"
    DEEP_PIXELS = "images of more than 8 bits", "all get this one scale, which the model keeps"
    BANDS = (
        "images of which some bands are read",
        "three are red, green and blue, one is grey, and none is transparency",
    )
    NO_BANDS = "ordinary pictures, to which data.bands does not apply", "read as they are"
    EXIF_IGNORED = "images labelled without their EXIF rotation", "read without it"
    EXIF_ASSUMED = (
        "images whose labels could be with or without their EXIF rotation",
        "read with it; look at the pictures, and set data.exif=ignore if labels are misplaced",
    )

    BOX_LEAVES_IMAGE = "boxes that cross the edge of their image", "clipped for training"
    BOX_REPLACED = (
        "boxes that disagree with their mask",
        "replaced by the mask's extent; data.repair_boxes=false keeps them",
    )
    CORNERS_REPLACED = "boxes that their masks show to be [x1, y1, x2, y2]", "read as such"
    BOX_DISAGREES = "boxes that disagree with their mask", "kept, as data.repair_boxes=false"
    SHORT_POLYGON = "polygon parts with fewer than three points", "dropped"
    NOT_AN_OBJECT = "points, lines and ignored regions", "skipped"
    NO_MASK = "objects without a mask", "their boxes train, and mask AP ignores them"
    BOX_FROM_POINTS = "objects with keypoints and no box", "given one around their points"
    POINT_OUTSIDE_BOX = "keypoints outside their box", "kept, but a model seeks points inside a box"
    POINT_OUTSIDE_IMAGE = "keypoints outside their image", "kept, but no model can find them"
    POINT_COUNT = "objects whose num_keypoints is not their count", "their points' flags decide"
    UNEVEN_POINTS = "lists of points that differ in length from most of their label", "skipped"
    STRAY_POINTS = (
        "keypoints without a name, or without one object that they clearly belong to",
        "skipped; name each, and group it with its box",
    )
    NO_KEYPOINTS = "objects without keypoints", "their boxes train, and keypoint AP ignores them"
    UNKNOWN_PAIRS = (
        "keypoints whose left and right are unknown",
        "no image is mirrored; to allow it, name pairs as left_x and right_x, or give flip_idx",
    )
    CROWD_AS_OBJECTS = "crowd regions", "taken as objects, as data.crowd_as_objects=true"
    MOSTLY_CROWD = "crowd regions, which are most of the objects", "not trained on"
    TINY_OBJECT = "objects under 8 pixels at the chosen size", "kept, but rarely found"
    PAST_DETECTION_LIMIT = (
        "images with more objects than model.max_detections, or than the model has queries",
        "the limit rises unless you give it; past it, objects are missed",
    )
    PAST_PROPOSAL_LIMIT = (
        "images with too many objects for their proposals",
        "their number rises unless you give it; past it, objects are missed",
    )

    PARENT_CATEGORY = "unused parent categories", "dropped"
    SHARED_CLASS_NAME = "categories that share a name", "kept apart, with the id in the name"
    UNNAMED_CLASSES = "classes without a name", "named by their number"
    LOST_CLASS = (
        "classes whose objects were all dropped",
        "not learnt or scored; repair their files",
    )
    UNMAPPED_CLASS = "names in data.class_map that no class has", "passed over"
    UNUSED_CLASS = "classes without objects in any split", "kept"
    ABSENT_CLASS = "training classes without objects here", "left out of the mean score"
    UNTRAINED_CLASS = "classes with objects here and none in training", "scored, and never found"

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

    OTHER_LABELS = (
        "other label files",
        "not read; data.train.annotations=[a,b] joins label sets, and data.format picks a format",
    )
    UNREAD_LABELS = (
        "files that may hold labels, and that no split reads",
        "not used; if they are labels, name them in data.train.annotations=[a,b]",
    )
    UNREAD_KIND = (
        "files of a kind that cannot be read",
        "not used; convert pictures to JPEG or PNG, and labels to COCO JSON",
    )
    ONLY_BOXES = (
        "images with only boxes, and no masks",
        "train refuses these keys, as its default model needs masks; add experiment=auto or "
        "model=retinanet_small",
    )
    ONLY_KEYPOINTS = (
        "images with keypoints, and no masks",
        "train refuses these keys, as its default model needs masks; add experiment=auto or "
        "model=keypointrcnn_small",
    )
    ONLY_CLASSES = (
        "images with only a class, and no objects",
        "train refuses these keys, as its default model is a detector; add experiment=auto or "
        "model=classifier",
    )
    UNREADABLE_SPLIT = "splits that cannot be read", "not needed here"


LOST_IMAGES = (
    Problem.MISSING_IMAGE,
    Problem.CORRUPT_IMAGE,
    Problem.WRONG_SIZE,
    Problem.SHARED_IMAGE_ID,
)
LOST_OBJECTS = Problem.EMPTY_BOX, Problem.UNKNOWN_IMAGE, Problem.UNNAMED_OBJECT
_LOST = LOST_IMAGES + LOST_OBJECTS
LEAKS = (
    Problem.LEAKED_IMAGE,
    Problem.LEAKED_COPY,
    Problem.LEAKED_GROUP,
    Problem.LEAKED_NEAR_DUPLICATE,
)
SAID_BESIDE_SCORES = *LEAKS, Problem.TRAINED_ON, Problem.ONE_SCENE, Problem.UNKNOWN_SPLIT


def code_pages_read(findings: Iterable[Finding]) -> str:
    """What to print after class names: ", read as cp1254", or nothing if all text is Unicode."""
    notes = (each for each in findings if each.kind == Problem.CODE_PAGE.name.lower())
    names = sorted({example.split()[0] for note in notes for example in note.examples})
    return f", read as {' and '.join(names)}" if names else ""


@dataclass
class Findings:
    """The findings of one split."""

    split: str
    found: dict[str, Finding] = field(default_factory=dict)
    dropped_files: list[str] = field(default_factory=list)  # every image that a finding leaves out
    model_labelled: list[str] = field(default_factory=list)  # images whose label files say so
    lost: list[list[str]] = field(default_factory=list)  # each dropped image or object, and why
    images_with: dict[str, int] = field(default_factory=dict)  # each optional field, read or not

    def note(self, problem: Problem, *examples: str, count: int | None = None) -> None:
        """Record one case per example, or `count` cases of which these are the first."""
        if examples:
            kind = problem.name.lower()
            finding = self.found.setdefault(kind, Finding(kind, self.split, *problem.value))
            finding.count += len(examples) if count is None else count
            finding.examples += examples[: 5 - len(finding.examples)]
            if problem in _LOST:
                self.lost += ([example, finding.what] for example in examples)
            if finding.action == "not used" and problem is not Problem.UNLABELLED_IMAGE:
                self.dropped_files += examples  # so that accounting does not count them again

    def note_where(
        self, problem: Problem, affected: np.ndarray, name: Callable[[int], str]
    ) -> None:
        """Record the cases where `affected` is true; `name` describes one by its position."""
        positions = np.flatnonzero(affected)
        named = positions if problem in _LOST else positions[:5]
        self.note(problem, *map(name, named.tolist()), count=len(positions))

    def advise(self, problem: Problem, advice: str) -> None:
        """Add the values in force and the values needed to a finding, if there is one."""
        if finding := self.found.get(problem.name.lower()):
            finding.action = f"{problem.value[1]}; {advice}"

    def add(self, other: "Findings") -> None:
        """Take in the findings of another label set."""
        self.model_labelled += other.model_labelled
        self.lost += other.lost
        for name, count in other.images_with.items():
            self.images_with[name] = self.images_with.get(name, 0) + count
        for kind, theirs in other.found.items():
            own = self.found.setdefault(kind, replace(theirs, count=0, examples=[]))
            own.count += theirs.count
            own.examples += theirs.examples[: 5 - len(own.examples)]

    def forget(self, problem: Problem) -> None:
        """Take back a finding, which is about to be counted anew."""
        self.found.pop(problem.name.lower(), None)

    def among(self, problems: tuple[Problem, ...]) -> list[Finding]:
        """The findings of these kinds."""
        return [self.found[kind] for p in problems if (kind := p.name.lower()) in self.found]
