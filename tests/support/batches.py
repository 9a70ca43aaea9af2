"""Random batches, and models built from the shipped configs."""

import torch
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

from anydet.batches.transforms.patches import PATCH
from anydet.config.hydra_errors import CONF
from anydet.models.registry import build_model
from anydet.structures import ClassificationBatch, DetectionBatch, Targets
from anydet.weights.checkpoints import parse_model_settings
from anydet_runtime.skeleton import Skeleton
from anydet_runtime.structures import LabelMap

FROM_TRANSFORMERS = {"detr", "dfine", "rfdetr", "rfdetr_seg"}  # see support.detr_family
MODEL_NAMES = sorted({path.stem for path in (CONF / "model").glob("*.yaml")} - FROM_TRANSFORMERS)
DETECTOR_NAMES = [name for name in MODEL_NAMES if name != "classifier"]
CLASSES = 4
SKELETON = Skeleton(("top", "left", "right"), flips=(0, 2, 1), edges=((0, 1), (0, 2)))


def label_map(name, classes=CLASSES, skeleton=SKELETON):
    """Numbered classes for the named model."""
    names = tuple(f"class {n}" for n in range(classes))
    return LabelMap(names, tuple(range(classes)), skeleton if "keypoint" in name else None)


def composed(*overrides, name="train"):
    with initialize_config_dir(str(CONF), version_base="1.3"):
        return OmegaConf.to_container(compose(name, list(overrides)), resolve=True)


def model_settings(name, *overrides):
    return parse_model_settings(composed(f"model={name}", *overrides)["model"])


def narrow_model(name, *overrides, fixed_shapes=False, classes=CLASSES, skeleton=SKELETON):
    """The named model on a very small backbone."""
    narrow = ["model.backbone.name=test_resnet"]
    if name != "classifier":
        narrow += ["model.channels=16", "model.score_threshold=0.005", "model.max_detections=20"]
    if "rcnn" in name:
        narrow += ["model.box_head.samples=32", "model.box_head.hidden_width=32"]
        narrow += [f"model.rpn.{mode}_candidates=150" for mode in ("train", "test")]
    if "keypoint" in name:
        narrow += ["model.keypoint_head.width=24", "model.keypoint_head.convs=2"]
    torch.manual_seed(0)
    settings = model_settings(name, *narrow, *overrides)
    classes = label_map(name, classes, skeleton)
    return build_model(settings, classes, image_size=64, fixed_shapes=fixed_shapes)


def random_boxes(*shape, extent=100.0, generator=None):
    start = torch.rand(*shape, 2, generator=generator) * extent * 0.6
    return torch.cat(
        (start, start + 4 + torch.rand(*shape, 2, generator=generator) * extent * 0.4), -1
    )


def detection_batch(counts=(3, 2), slots=8, seed=0):
    """Two images of 128 x 160 and 128 x 141. `slots` changes nothing but the padding."""
    generator = torch.Generator().manual_seed(seed)
    coarse = torch.rand(2, 3, 12, 15, generator=generator)
    smooth = torch.nn.functional.interpolate(coarse, (128, 160), mode="bilinear")
    images = (smooth * 200 + torch.rand(smooth.shape, generator=generator) * 55).to(torch.uint8)
    images[1, :, :, 141:] = 0
    valid = torch.arange(slots) < torch.tensor(counts)[:, None]
    boxes, labels = torch.zeros(2, slots, 4), torch.zeros(2, slots, dtype=torch.int64)
    masks = torch.zeros(2, slots, PATCH, PATCH, dtype=torch.uint8)
    boxes[valid] = random_boxes(sum(counts), extent=120, generator=generator)
    labels[valid] = torch.randint(CLASSES, (sum(counts),), generator=generator)
    blocks = torch.randint(2, (sum(counts), 4, 4), generator=generator, dtype=torch.uint8) * 255
    masks[valid] = blocks.repeat_interleave(PATCH // 4, 1).repeat_interleave(PATCH // 4, 2)
    targets = Targets(
        boxes, labels, valid, torch.tensor([seed + 1, seed + 2]), masks, valid.clone()
    )
    keypoints, each = torch.zeros(2, slots, len(SKELETON), 3), (sum(counts), len(SKELETON))
    shares = torch.rand(*each, 2, generator=generator) * 1.2 - 0.1
    keypoints[valid] = torch.cat((shares, torch.randint(3, (*each, 1), generator=generator)), -1)
    targets = targets._replace(keypoints=keypoints, has_keypoints=keypoints[..., 2].any(2))
    images = images.contiguous(memory_format=torch.channels_last)
    return DetectionBatch(images, torch.tensor([[128, 160], [128, 141]]), torch.arange(2), targets)


def batch_for(name, **arguments):
    batch = detection_batch(**arguments)
    if name != "classifier":
        return batch
    return ClassificationBatch(batch.images[:, :, :64, :64], batch.rows, torch.eye(CLASSES)[:2])


def gradients(model):
    return {name: p.grad for name, p in model.named_parameters() if p.grad is not None}


def relative_error(actual, expected):
    return float((actual - expected).norm() / expected.norm().clamp(min=1e-12))
