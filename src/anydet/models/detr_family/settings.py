"""The keys that the DETR family shares, and how they are completed from the starting weights."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from anydet.base.bounds import between
from anydet.models.base import DetectorSettings, ModelSettings, PublishedWeights
from anydet.models.detr_family import library
from anydet.models.detr_family.library import Config
from anydet_runtime.errors import UserError, first_line, suggestion
from anydet_runtime.structures import Limits

# D-FINE's and RT-DETR's files spell six of COCO's 80 classes as Pascal VOC does.
_COCO_SPELLINGS = {
    "aeroplane": "airplane",
    "diningtable": "dining table",
    "motorbike": "motorcycle",
    "pottedplant": "potted plant",
    "sofa": "couch",
    "tvmonitor": "tv",
}
_REPORT_100 = ("conditional_detr", "deformable_detr")  # as published; the rest report every query


@dataclass(frozen=True)
class NetworkSpec:
    """A network and its preprocessing: all that is needed to build it without the Hub."""

    config: Config  # transformers'
    size: tuple[int, int]  # the height and width; without `stretches`, the short and the long side
    stretches: bool = True  # every image is brought to `size`, whatever its proportions
    mean: tuple[float, ...] = IMAGENET_DEFAULT_MEAN
    std: tuple[float, ...] = IMAGENET_DEFAULT_STD

    def with_processor(self, processor: Any) -> "NetworkSpec":
        """This network with the sizes and the normalisation of one of transformers' processors."""
        mean, std = (0.0,) * 3, (1.0,) * 3
        if processor.do_normalize:
            mean, std = tuple(processor.image_mean), tuple(processor.image_std)
        size, spec = processor.size, replace(self, mean=mean, std=std)
        if size.get("height"):
            return replace(spec, size=(size["height"], size["width"]), stretches=True)
        if size.get("shortest_edge") and size.get("longest_edge") and not self.stretches:
            return replace(spec, size=(size["shortest_edge"], size["longest_edge"]))
        return spec


def _merged(base: Config, changes: Config) -> Config:
    merged = dict(base)
    for key, value in changes.items():
        nested = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merged(base[key], value) if nested else value
    return merged


def _class_names(names: list[str]) -> tuple[str, ...] | None:
    """Unique names, in COCO's spelling if they are COCO's. None if they are only placeholders."""
    if all(name == f"LABEL_{n}" for n, name in enumerate(names)):
        return None
    if len(names) == 80 and set(_COCO_SPELLINGS) <= set(names):
        names = [_COCO_SPELLINGS.get(name, name) for name in names]
    return tuple(f"{name} {n}" if name in names[:n] else name for n, name in enumerate(names))


@dataclass(frozen=True)
class DetrFamilySettings(DetectorSettings):
    """The settings of a detector whose network comes from transformers."""

    weights: str | None = None  # hf://OWNER/NAME, a folder in that layout, or a checkpoint
    max_detections: int | None = between(1, 100_000, None)  # type: ignore[assignment]
    resolution: int | tuple[int, int] | None = None  # a side or [height, width]; or the model's own
    config: dict[str, Any] = field(default_factory=dict, hash=False)  # changes to transformers'
    network: str | None = None  # anydet fills it in, so that a checkpoint opens offline

    def check(self) -> None:
        sides = self.resolution if isinstance(self.resolution, tuple) else (self.resolution,)
        if not all(side is None or 32 <= side <= 8192 for side in sides):
            raise UserError("model.resolution must be a side or [height,width], from 32 to 8192.")

    def default_spec(self, config: Config | None) -> NetworkSpec:
        """The network of a published `config`, or else of these settings alone.

        It raises UserError for a config of another kind of model.
        """
        raise NotImplementedError

    def class_name(self, config: Config) -> str:
        """The name of transformers' class for the network."""
        raise NotImplementedError

    def stride(self, config: Config) -> int:
        """What the sides of a stretched image must be multiples of."""
        return 32

    def queries(self, spec: NetworkSpec) -> int:
        """How many objects the network can report. Some have a query per position at most."""
        config, (height, width) = spec.config, spec.size
        if "feat_strides" not in config:
            return config["num_queries"]
        positions = sum((height // n) * (width // n) for n in config["feat_strides"])
        return min(config["num_queries"], positions)

    @property
    def spec(self) -> NetworkSpec:
        """The content of `network`."""
        if self.network is None:
            return self.resolved(None, lambda: None).spec
        try:
            values = json.loads(self.network)
            tuples = {key: tuple(values[key]) for key in ("size", "mean", "std")}
            return NetworkSpec(**values | tuples)
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"model.network is damaged: {first_line(error)}.") from error

    def _starting_spec(self, trained_as: Callable[[], ModelSettings | None]) -> NetworkSpec:
        if self.weights and library.should_read(self.weights):
            spec = self.default_spec(library.read_config(self.weights))
            processor = library.read_image_processor(self.weights)
            return spec.with_processor(processor) if processor else spec
        if not self.weights or not (earlier := trained_as()):
            return self.default_spec(None)
        if not isinstance(earlier, type(self)) or earlier.architecture != self.architecture:
            raise UserError(
                f"{self.weights} was trained as model={earlier.architecture}. Use that."
            )
        return earlier.spec

    def _size(self, spec: NetworkSpec, min_size: int | None) -> tuple[int, int]:
        wanted = self.resolution or min_size
        if wanted is None:
            return spec.size
        if not spec.stretches:
            if isinstance(wanted, tuple):
                raise UserError(
                    "This model keeps an image's proportions, so model.resolution is "
                    "the short side. For one fixed canvas, give data.canvas=[height,width]."
                )
            return wanted, round(wanted * spec.size[1] / spec.size[0])
        stride = self.stride(spec.config)
        height, width = wanted if isinstance(wanted, tuple) else (wanted, wanted)
        size = max(2, round(height / stride)) * stride, max(2, round(width / stride)) * stride
        if self.resolution and size != (height, width):
            raise UserError(
                f"model.resolution must be a multiple of {stride} for this model, and at least "
                f"{2 * stride}. The nearest is [{size[0]},{size[1]}]."
            )
        return size

    def resolved(
        self, min_size: int | None, trained_as: Callable[[], ModelSettings | None]
    ) -> Self:
        library.import_transformers()
        spec = self._starting_spec(trained_as)
        known = library.completed_config(spec.config)
        for key in self.config.keys() - known.keys():
            raise UserError(
                f"model.config.{key} is not a setting of transformers' {known['model_type']}."
                f"{suggestion(key, known)}"
            )
        spec = replace(spec, config=library.completed_config(_merged(known, self.config)))
        spec = replace(spec, size=self._size(spec, min_size))
        return replace(self, max_detections=self._detections(spec)).with_spec(spec)

    def _detections(self, spec: NetworkSpec) -> int:
        published = 100 if spec.config["model_type"] in _REPORT_100 else spec.config["num_queries"]
        return self.max_detections or published

    def with_spec(self, spec: NetworkSpec) -> Self:
        """These settings with that `network`."""
        return replace(self, network=json.dumps(asdict(spec), sort_keys=True))

    def published_weights(self) -> PublishedWeights | None:
        if not (self.weights and library.should_read(self.weights)):
            return None
        spec = self.spec
        tensors, names = library.read_weights(self.weights, self.class_name(spec.config))
        state = {f"network.{key}": tensor for key, tensor in tensors.items()}
        state["normalizer.mean"], state["normalizer.std"] = torch.tensor([spec.mean, spec.std])
        return PublishedWeights(state, len(names), _class_names(names))

    @property
    def title(self) -> str:
        spec = self.spec
        if spec.stretches:
            return f"{self.architecture} at {spec.size[0]} x {spec.size[1]}"
        return f"{self.architecture} ({spec.config['model_type']})"

    @property
    def preprocessing(self) -> dict[str, Any]:
        spec = self.spec
        if spec.stretches:  # the model then has only the long side left to shrink
            return {"min_size": min(spec.size), "max_size": 2 * max(spec.size)}
        return {"min_size": spec.size[0], "max_size": spec.size[1]}

    @property
    def limits(self) -> Limits:
        spec = self.spec
        return Limits(self.score_threshold, min(self._detections(spec), self.queries(spec)))
