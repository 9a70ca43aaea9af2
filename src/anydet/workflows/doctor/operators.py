"""Comparing a device's operators and models with the CPU's float32."""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from lightning.fabric.utilities import move_data_to_device
from torch import Tensor, nn
from torch.nn import functional

from anydet.batches.loading.loaders import Loaders
from anydet.datasets.settings import NO_AUGMENTATION, DataSettings, SyntheticSettings
from anydet.datasets.sources.synthetic import synthetic_index
from anydet.hardware.selection import Hardware
from anydet.models.backbones.settings import BackboneSettings
from anydet.models.classifier import ClassifierSettings
from anydet.models.heads.box_head import BoxHeadSettings
from anydet.models.heads.keypoint_head import KeypointHeadSettings
from anydet.models.heads.rpn import RpnSettings
from anydet.models.keypointrcnn import KeypointRcnnSettings
from anydet.models.maskrcnn import MaskRcnnSettings
from anydet.models.registry import build_model, model_class
from anydet.models.retinanet import RetinaNetSettings
from anydet.ops.feature_table import feature_table
from anydet.ops.losses import focal_loss
from anydet.ops.mask_targets import crop_mask_targets
from anydet.ops.matching import match_boxes
from anydet.ops.nms import nms
from anydet.ops.peaks import peaks
from anydet.ops.point_masks import sample_maps
from anydet.ops.roi_align import roi_align
from anydet.ops.sampling import sample_balanced
from anydet.peers.comparison import Comparison, relative_error
from anydet.tasks import task_named
from anydet_runtime.errors import first_line

_BACKBONE = BackboneSettings("resnet10t", pretrained=False, norm="group")
SMALL_MASK_RCNN = MaskRcnnSettings(
    backbone=_BACKBONE,
    channels=32,
    max_detections=10,
    rpn=RpnSettings(train_candidates=32, test_candidates=32),
    box_head=BoxHeadSettings(hidden_width=64, samples=32),
)
_MODELS = (
    SMALL_MASK_RCNN,
    RetinaNetSettings(backbone=_BACKBONE, channels=32),
    ClassifierSettings(backbone=_BACKBONE),
    KeypointRcnnSettings(
        backbone=_BACKBONE,
        channels=32,
        rpn=SMALL_MASK_RCNN.rpn,
        box_head=SMALL_MASK_RCNN.box_head,
        keypoint_head=KeypointHeadSettings(convs=1, width=32),
    ),
)
# Relative errors. GPUs may multiply float32 at 10 bits, and TPUs at 7.
_PRODUCTS, _GEOMETRY, _EXACT = 2e-2, 1e-4, 0.0
# Rounding reorders proposals, so a model's losses agree far less closely than its operators.
_LOSSES = 0.1


def _with_gradients(function: Callable[..., Tensor], *inputs: Tensor) -> list[Tensor]:
    """The result, and the gradient of the first input."""
    first = inputs[0].detach().requires_grad_()
    result = function(first, *inputs[1:])
    return [result, torch.autograd.grad(result.float().square().mean() * 1024, first)[0]]


def _model_step(model: nn.Module, batch: Any) -> list[Tensor]:
    losses = torch.stack(list(model(batch).values()))
    losses.sum().backward()
    gradients = torch.stack([p.grad.norm() for p in model.parameters() if p.grad is not None])
    return [losses, gradients.isfinite().all()]


def _cases(fixed: bool) -> Iterator[tuple[str, float, Callable[..., Any], tuple[Any, ...]]]:
    torch.manual_seed(0)
    start = torch.randint(100, (2, 96, 2))
    boxes = torch.cat((start, start + torch.randint(8, 60, (2, 96, 2))), -1).float()
    flags, rois = torch.rand(2, 96) < 0.8, boxes[0]
    maps = torch.randn(2, 32, 40, 40).contiguous(memory_format=torch.channels_last)

    def pool(level: Tensor, rois: Tensor, images: Tensor) -> Tensor:
        table = feature_table([level[:, :, ::n, ::n] for n in (1, 2, 4, 8)])
        return roi_align(table, rois, images, 7, aligned=True)

    def match(objects: Tensor, valid: Tensor) -> Any:
        return match_boxes(objects[:, :8], valid[:, :8], objects, 0.3001, 0.6001, False)[1:]

    def sample(positive: Tensor, seeds: Tensor) -> Any:
        return sample_balanced(positive, ~positive, seeds, 16, 8)

    def suppression(boxes: Tensor, valid: Tensor) -> list[Tensor]:
        return [nms(boxes, valid, 0.5001, fixed)]

    def mask_targets(patches: Tensor, boxes: Tensor) -> list[Tensor]:
        return [crop_mask_targets(patches, boxes, boxes + 3, 28)]

    focal = partial(focal_loss, alpha=0.25, gamma=2)
    for name, limit, function, inputs in (
        ("convolution", _PRODUCTS, functional.conv2d, (maps, torch.randn(16, 32, 3, 3))),
        ("linear", _PRODUCTS, functional.linear, (torch.randn(64, 256), torch.randn(32, 256))),
        ("RoIAlign", _GEOMETRY, pool, (maps, rois, flags[0].long())),
        ("focal loss", _GEOMETRY, focal, (boxes / 40 - 2, flags.long(), flags)),
    ):
        yield name, limit, _with_gradients, (function, *inputs)
    yield "NMS", _EXACT, suppression, (boxes, flags)
    yield "matching", _EXACT, match, (boxes, flags)
    yield "sampling", _EXACT, sample, (flags, torch.tensor([1, 2**32 - 1]))
    yield "mask targets", _PRODUCTS, mask_targets, (torch.randint(256, (96, 16, 16)).byte(), rois)
    hills = -(torch.arange(56) - rois[:8].view(8, 2, 2, 1) / 3).square()
    yield (
        "keypoints",
        _PRODUCTS,
        peaks,
        (hills[:, :, 0, None] + hills[:, :, 1, :, None], rois[:8] * 4),
    )

    if not fixed:  # the DETR family's operators; a device that compiles refuses those models
        points, tokens = torch.rand(2, 96, 2), torch.randn(2, 4, 96, 32)
        yield "point sampling", _GEOMETRY, _with_gradients, (sample_maps, maps, points)
        attention = functional.scaled_dot_product_attention
        yield (
            "attention",
            _PRODUCTS,
            _with_gradients,
            (attention, tokens / 4, tokens.flip(2), tokens),
        )

    data = DataSettings(min_size=96, image_size=64, num_workers=0, synthetic=SyntheticSettings(2))
    for settings in _MODELS:
        task = task_named(model_class(settings.architecture).task)
        index = synthetic_index(data, "train", task.reads_image_classes, task.optional_fields)
        model = build_model(settings, index.classes, image_size=data.image_size, fixed_shapes=fixed)
        (batch,) = Loaders(data, task).training(index, NO_AUGMENTATION, 0, range(1), 1)
        yield settings.architecture, _LOSSES, _model_step, (model, batch)


def compare_with_cpu(hardware: Hardware) -> Iterator[Comparison]:
    """Run each operator and model, forward and backward, in the hardware's precision."""
    plugin = hardware.backend.precision_plugin(hardware.precision, hardware.index)
    for name, limit, function, inputs in _cases(hardware.backend.compiles_per_shape):
        expected = function(*copy.deepcopy(inputs))
        try:
            moved = move_data_to_device(inputs, hardware.device)
            with hardware.kernel_settings(), plugin.forward_context():
                actual = list(function(*moved))
            hardware.backend.finish_step()
            errors = [relative_error(*pair) for pair in zip(actual, expected, strict=True)]
            yield Comparison(name, float(torch.tensor(errors).max()), limit)
        except Exception as error:  # the report is the place for whatever a driver raises
            yield Comparison(name, float("nan"), limit, first_line(error))
