"""What other code may ask of a task, so that it works for any model and tests no flags."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from PIL import Image
from torch.utils.data import Dataset

from anydet.batches.loading.image_cache import ImageSource
from anydet.batches.transforms.fields import Field
from anydet.datasets.findings import Problem
from anydet.datasets.index import Index
from anydet.datasets.needs import LabelNeeds
from anydet.datasets.settings import AugmentSettings, DataSettings
from anydet.evaluation.coco_scores import Scorer, Scores
from anydet.evaluation.evaluator import Evaluator
from anydet.evaluation.results_file import ResultsFile
from anydet.evaluation.suspects import Suspects
from anydet.structures import Batch
from anydet_runtime.outputs.coco_results import Result
from anydet_runtime.preprocessing import Preprocessing
from anydet_runtime.structures import Size


class Task(LabelNeeds, ABC):
    """What a model predicts, and everything that follows from that."""

    name: ClassVar[str]  # as a model declares it, and as an export stores it
    family: ClassVar[str]  # what its models are called; those of one family share their data keys
    default_batch_size: ClassVar[int]
    unused_keys: ClassVar[tuple[str, ...]]  # those of `augment` that only the other tasks read
    size_key: ClassVar[str]  # the key of `data` that fixes the shape of an export's input
    shapes_vary: ClassVar[bool]  # from one training batch to the next
    result_types: ClassVar[dict[str, Any]]  # of what a result has besides its class and its score
    default_model_problem: ClassVar[Problem | None]  # with labels for this task, as `inspect` says
    review_notes: ClassVar[tuple[str, ...]] = ()  # on what `find_suspects` passes over

    @abstractmethod
    def is_labelled(self, index: Index) -> bool:
        """Whether `index` has everything that the task predicts, for some object."""

    def check_data(self, data: DataSettings) -> None:
        """Refuse the keys of `data` that the task cannot serve."""

    @abstractmethod
    def describe_size(self, data: DataSettings) -> str:
        """What a model is shown of an image."""

    @abstractmethod
    def canvas_for(self, size: Size, rules: Preprocessing) -> Size:
        """The height and width of the tensor that an image of `size` goes into."""

    @abstractmethod
    def on_one_canvas(self, data: DataSettings) -> DataSettings:
        """Settings that give all batches one shape, for an export or a device that compiles."""

    def fields(self, index: Index) -> tuple[Field, ...]:
        """What a training object has besides its box and its label."""
        return ()

    @abstractmethod
    def batches(
        self, images: ImageSource, rules: Preprocessing, augment: AugmentSettings, fixed: bool
    ) -> Dataset:
        """A split's batches, by plan. With `fixed`, they all have the same number of slots."""

    @abstractmethod
    def largest_batch(
        self, index: Index, data: DataSettings, augment: AugmentSettings, least_objects: int
    ) -> Batch:
        """Blank images that need as much memory as any training batch of `index` does."""

    @abstractmethod
    def evaluator(self, index: Index, limit: int | None, scorer: Scorer) -> Evaluator:
        """What scores a model on `index`. `limit` is the most detections that an image gets."""

    @abstractmethod
    def has_written(self, entries: list[Result]) -> bool:
        """Whether the entries of a results file have what the task predicts."""

    @abstractmethod
    def evaluator_of_file(self, file: ResultsFile, limit: int, scorer: Scorer) -> Evaluator:
        """An evaluator whose outputs are those of a results file."""

    @abstractmethod
    def draw_batch(self, batch: Any, index: Index) -> list[Image.Image]:
        """A training batch as the model gets it: on its canvas, augmented, with its targets."""

    @abstractmethod
    def draw(self, evaluator: Any, rows: list[int]) -> Image.Image:
        """A sheet of an evaluator's outputs for some images, beside the truth."""

    @abstractmethod
    def draw_changes(self, first: Any, second: Any, rows: list[int]) -> Image.Image:
        """A sheet of what two evaluators' models have said about the same images."""

    @abstractmethod
    def find_suspects(self, index: Index, outputs: Mapping[int, Any]) -> Suspects:
        """The labels that an evaluator's outputs put in doubt."""

    @abstractmethod
    def write_report(self, evaluator: Any, folder: Path) -> Scores:
        """Write the tables and pictures that explain a score, and return further figures."""
