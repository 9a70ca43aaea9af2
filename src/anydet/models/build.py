"""From an architecture's name to its model. Stored text picks a branch here, never an import."""

from anydet.errors import UserError
from anydet.models.base import Model, ModelSettings, Task
from anydet.models.classifier import Classifier, ClassifierSettings
from anydet.models.maskrcnn import MaskRcnn, MaskRcnnSettings
from anydet.models.retinanet import RetinaNet, RetinaNetSettings


def describe_architecture(architecture: object) -> tuple[type[ModelSettings], Task]:
    """Return the class of an architecture's settings, and the labels that it needs."""
    match architecture:
        case "maskrcnn":
            return MaskRcnnSettings, MaskRcnn.task
        case "retinanet":
            return RetinaNetSettings, RetinaNet.task
        case "classifier":
            return ClassifierSettings, Classifier.task
    raise UserError(
        f"model.architecture={architecture} is unknown. Use maskrcnn, retinanet or classifier."
    )


def build_model(
    settings: ModelSettings,
    classes: int,
    *,
    image_size: int = 224,
    fixed_shapes: bool = False,
    download: bool = False,
) -> Model:
    """Build a model with fresh heads. `download` fetches the backbone's pretrained weights."""
    match settings:
        case MaskRcnnSettings():
            return MaskRcnn(settings, classes, fixed_shapes=fixed_shapes, download=download)
        case RetinaNetSettings():
            return RetinaNet(settings, classes, fixed_shapes=fixed_shapes, download=download)
        case ClassifierSettings():
            return Classifier(settings, classes, image_size=image_size, download=download)
    raise TypeError(f"no model takes {type(settings).__name__}")
