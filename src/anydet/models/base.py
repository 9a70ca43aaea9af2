"""What a model declares, so that training, scoring and exporting need not know its kind."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

from torch import Tensor, nn

from anydet.base.bounds import Settings, between, fraction, positive
from anydet.models.backbones.settings import BackboneSettings
from anydet.ops.install import bake_convs
from anydet_runtime.structures import LabelMap, Limits


class PublishedWeights(NamedTuple):
    """Weights that a model has read from another library's files."""

    state: dict[str, Tensor]  # under the model's own names
    class_count: int
    class_names: tuple[str, ...] | None = None


@dataclass(frozen=True)
class ModelSettings(Settings):
    """The `model.*` keys that every model has. A checkpoint stores them, to rebuild its model."""

    architecture: str = ""
    weights: str | None = None  # a checkpoint or a state dict; torchvision for its COCO weights
    adamw_lr_factor: float = positive(1.0)  # on AdamW's default learning rate, not on optimizer.lr

    @property
    def title(self) -> str:
        """The model in a few words, for a run's header."""
        return self.architecture

    @property
    def timm_backbone(self) -> BackboneSettings | None:
        """The settings of the model's timm network, if it has one."""
        return None

    @property
    def starts_trained(self) -> bool:
        """Whether the model starts from trained weights, so that its first stages can be frozen."""
        return bool(self.weights)

    @property
    def preprocessing(self) -> dict[str, Any]:
        """The `data.*` sizes that this model requires, such as `{"canvas": (640, 640)}`."""
        return {}

    @property
    def limits(self) -> Limits:
        """What the model reports per image."""
        return Limits()

    @property
    def proposals(self) -> int | None:
        """The most regions of an input that are classified at test time, if it has such a stage."""
        return None

    @property
    def capacity(self) -> int | None:
        """The objects of one input that the stages before the detections have room for."""
        return None

    @property
    def branch_slots(self) -> int:
        """The most RoIs of an image that a training step computes a mask or keypoints for."""
        return 0

    def with_limits(self, limits: Limits) -> Self:
        """These settings with the `limits` that are not None. A classifier has none to replace."""
        return self

    def with_capacity(self, objects: int) -> Self:
        """These settings with their proposals and candidates raised to such a `capacity`."""
        return self

    def with_backbone(self, **changes: Any) -> Self:
        """These settings with some of `timm_backbone` changed."""
        return self

    def resolved(
        self, min_size: int | None, trained_as: Callable[[], "ModelSettings | None"]
    ) -> Self:
        """These settings with whatever `weights` decide, before any data is read.

        `min_size` is `data.min_size`, unless that is left at its default. `trained_as` reads the
        settings in `weights`, if they are a checkpoint.
        """
        return self

    def published_weights(self) -> PublishedWeights | None:
        """Read `weights`, if they are in a form that only this model knows."""
        return None

    def settled(self, batch_size: int, inherited: "ModelSettings | None" = None) -> Self:
        """These settings with each `auto` decided. `inherited` describes the starting weights."""
        return self


@dataclass(frozen=True)
class DetectorSettings(ModelSettings):
    """The settings of a model that gives boxes, with or without masks."""

    score_threshold: float = fraction(0.05)
    max_detections: int = between(1, 100_000, 100)

    @property
    def limits(self) -> Limits:
        return Limits(self.score_threshold, self.max_detections)

    def with_limits(self, limits: Limits) -> Self:
        return replace(self, **{k: v for k, v in limits._asdict().items() if v is not None})


class ModelContext(NamedTuple):
    """What a model's constructor learns from the data and the device."""

    classes: int
    image_size: int = 224  # the side of a classifier's images
    fixed_shapes: bool = False  # no tensor's shape may depend on the data
    download: bool = False  # fetch pretrained weights; false when stored ones will be loaded
    label_map: LabelMap | None = None  # the classes' names, and the `skeleton` of their keypoints


class ClassRows(NamedTuple):
    """How a layer's output rows divide among classes.

    They are [blocks, leading + K + trailing, width], flattened. Rows before and after the classes'
    are the background's.
    """

    blocks: int = 1
    leading: int = 0
    width: int = 1
    trailing: int = 0


class Model(nn.Module, ABC):
    """A network with its losses and its post-processing.

    A subclass sets `task` and `settings_class`, and writes `forward` and `predict`. Images arrive
    as uint8, so a model normalises them itself, and its exports do too.
    """

    task: ClassVar[str]  # "boxes", "masks", "keypoints" or "classes"
    settings_class: ClassVar[type[ModelSettings]]
    needs_host: ClassVar[bool] = False  # a step reads tensors, as a Hungarian matcher does
    trains_grid_sample = False  # its backward pass goes through `grid_sample`
    finetuned_stages: ClassVar[int | str] = "all"  # what `finetune.train=auto` means once trained
    settings: ModelSettings

    def __init__(self, settings: ModelSettings, context: ModelContext) -> None:
        super().__init__()
        self.settings = settings
        self.fixed_shapes = context.fixed_shapes

    @abstractmethod
    def forward(self, batch: Any) -> dict[str, Tensor]:
        """The named losses of a batch with targets, each a scalar. Training minimises their sum."""

    @abstractmethod
    def predict(self, batch: Any) -> Any:
        """The `Detections` of a batch, or a classifier's probabilities [B, K]."""

    def stages(self) -> list[list[nn.Parameter]]:
        """The backbone's parameters in stages, from the input on. All others are the heads'."""
        return []

    def class_layers(self) -> dict[str, ClassRows]:
        """The layers whose rows belong to classes, by module name, for loading other classes."""
        return {}

    def point_layers(self) -> dict[str, int]:
        """The layers with an output for each keypoint: by module name, that axis of the weight."""
        return {}

    def no_weight_decay(self) -> set[str]:
        """The names of the parameters that must not decay, besides norms and biases."""
        return set()

    def lr_factors(self) -> dict[nn.Parameter, float]:
        """Factors on some parameters' learning rates. `optimizer.layer_decay` replaces them."""
        return {}

    def group_matcher(self, coarse: bool = False) -> Callable[[str], int]:
        """A function from a parameter's name to its depth, which timm asks for in layer decay."""
        stages = self.stages()
        depths = {parameter: n for n, stage in enumerate(stages) for parameter in stage}
        return {name: depths.get(p, len(stages)) for name, p in self.named_parameters()}.__getitem__

    def compiled_parts(self) -> list[nn.Module]:
        """What `compile=true` compiles: best, the modules whose shapes follow from the images'."""
        return [self]

    def prepare_for_export(self, fixed_shapes: bool) -> None:
        """Change this copy of the model, which trains no more, into the form that is traced."""
        bake_convs(self)
        self.fixed_shapes = fixed_shapes

    def use_fast_kernels(self) -> None:
        """Swap kernels into the layers, once all are built. By default they stay as written."""
