"""Models by name. The built-in ones register themselves as a user's do."""

from collections.abc import Callable
from typing import TypeVar

from anydet.base.registry import Registry
from anydet.models.base import Model, ModelContext, ModelSettings

M = TypeVar("M", bound=type[Model])

MODELS = Registry[type[Model]](
    "model.architecture",
    "anydet.models",
    (
        "anydet.models.fasterrcnn",
        "anydet.models.maskrcnn",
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
    if model := MODELS.find(str(architecture)):
        return model
    raise MODELS.unknown(architecture)


def build_model(
    settings: ModelSettings,
    classes: int,
    *,
    image_size: int = 224,
    fixed_shapes: bool = False,
    download: bool = False,
) -> Model:
    """A model with fresh heads. The other arguments are those of `ModelContext`."""
    context = ModelContext(classes, image_size, fixed_shapes, download)
    model = model_class(settings.architecture)(settings, context)
    model.use_fast_kernels()
    return model
