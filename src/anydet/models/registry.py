"""Models by name. The built-in ones register themselves as a user's do."""

from collections.abc import Callable
from typing import TypeVar

from anydet.base.registry import Registry, is_built_in
from anydet.models.base import Model, ModelContext, ModelSettings
from anydet_runtime.structures import LabelMap

M = TypeVar("M", bound=type[Model])

MODELS = Registry[type[Model]](
    "model.architecture",
    "anydet.models",
    (
        "anydet.models.fasterrcnn",
        "anydet.models.maskrcnn",
        "anydet.models.keypointrcnn",
        "anydet.models.retinanet",
        "anydet.models.classifier",
        "anydet.models.detr_family.detr",
        "anydet.models.detr_family.dfine",
        "anydet.models.detr_family.rfdetr",
        "anydet.models.detr_family.rfdetr_seg",
    ),
)


def register_model(name: str) -> Callable[[M], M]:
    """A class decorator that makes a `Model` available as `model=NAME`."""

    def register(model: M) -> M:
        MODELS.add(name, model)
        return model

    return register


def model_class(architecture: object) -> type[Model]:
    """The model that is registered under this name."""
    return MODELS.get(architecture)


def base_architecture(architecture: str) -> str:
    """The built-in model that this one is or derives from. Any other gives its own name."""
    ours = {m: name for name, m in MODELS.registered().items() if is_built_in(m.__module__)}
    return next((ours[m] for m in model_class(architecture).__mro__ if m in ours), architecture)


def build_model(
    settings: ModelSettings,
    classes: LabelMap | int,
    *,
    image_size: int = 224,
    fixed_shapes: bool = False,
    download: bool = False,
) -> Model:
    """A model with fresh heads, for these classes or so many. The rest is as in `ModelContext`."""
    count, label_map = (classes, None) if isinstance(classes, int) else (len(classes), classes)
    context = ModelContext(count, image_size, fixed_shapes, download, label_map)
    model = model_class(settings.architecture)(settings, context)
    model.use_fast_kernels()
    return model
