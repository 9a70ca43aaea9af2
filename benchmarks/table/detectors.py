"""The R50-FPN detectors of both sides, with the same weights, and their inputs."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import timm
import torch
import torchvision
from pycocotools import mask as mask_codec
from torch.utils._pytree import tree_map_only
from torchvision.models import detection
from torchvision.models.detection.backbone_utils import _resnet_fpn_extractor
from torchvision.ops.feature_pyramid_network import LastLevelP6P7

from anydet.batches.loading.batches import DetectionBatches
from anydet.batches.loading.image_cache import ImageSource
from anydet.batches.loading.plans import BatchPlan
from anydet.datasets.dataset import load_dataset
from anydet.datasets.index import Index
from anydet.datasets.settings import NO_AUGMENTATION, DataSettings, SplitPaths
from anydet.hardware.selection import Hardware
from anydet.models.base import Model
from anydet.models.registry import build_model, model_class
from anydet.peers.pairs import RCNNS, to_channels_last
from anydet.structures import DetectionBatch
from anydet.tasks import KEYPOINTS, MASKS
from anydet.training.freezing import frozen_parameters, set_trainable
from anydet.weights.torchvision_weights import convert_layouts, convert_state, rename
from anydet_runtime.skeleton import COCO_PERSON
from anydet_runtime.structures import LabelMap

CLASSES = 90
NAMES = {"maskrcnn": "Mask R-CNN", "keypointrcnn": "Keypoint R-CNN", "retinanet": "RetinaNet"}
SMALL, LARGE = (512, 672), (800, 1344)
_HEAD_STEPS = 30


def peer_model(architecture: str, **sizes: int) -> torch.nn.Module:
    """A pretrained backbone and fresh heads. Without `sizes`, it takes images as they come."""
    resnet = torchvision.models.resnet50(norm_layer=torchvision.ops.FrozenBatchNorm2d)
    resnet.load_state_dict(timm.create_model("resnet50.a1_in1k", pretrained=True).state_dict())
    arguments = sizes or {"_skip_resize": True}
    if rcnn := RCNNS.get(architecture):
        model = rcnn(_resnet_fpn_extractor(resnet, 3), CLASSES + 1, **arguments)
    else:
        backbone = _resnet_fpn_extractor(resnet, 3, [2, 3, 4], LastLevelP6P7(256, 256))
        model = detection.RetinaNet(backbone, CLASSES + 1, **arguments)
    return to_channels_last(model)


def own_model(architecture: str, peer: torch.nn.Module) -> Model:
    classes = LabelMap(tuple(map(str, range(CLASSES))), tuple(range(CLASSES)), COCO_PERSON)
    model = build_model(model_class(architecture).settings_class(), classes)
    model.load_state_dict(convert_state(peer.state_dict())[0])
    set_trainable(model, frozen_parameters(model, 3), False)
    return model


def coco_batch(
    root: Path, canvas: tuple[int, int], architecture: str = "maskrcnn"
) -> tuple[Index, DetectionBatch]:
    """The two 4:3 images nearest to COCO's mean of 7 objects, or of 3 people with keypoints."""
    settings = DataSettings(root=str(root), min_size=canvas[0], canvas=canvas)
    task, typical = (KEYPOINTS, 3) if architecture == "keypointrcnn" else (MASKS, 7)
    if task is KEYPOINTS:
        labels_file = root.with_name("coco_keypoints") / "person_keypoints_train2017.json"
        settings = replace(settings, train=SplitPaths(str(labels_file), str(root / "train2017")))
    index = load_dataset(settings, task, ("train",)).splits["train"]
    if task is KEYPOINTS:  # torchvision would run its head on the others too, to no effect
        index = index.select_objects(index.has_keypoints)
    rows = [row for row in range(len(index)) if index.size(row) == (480, 640)]
    rows = sorted(rows, key=lambda row: abs(len(index.objects(row)) - typical))[:2]
    batches = DetectionBatches(
        ImageSource(index), settings.preprocessing, NO_AUGMENTATION, task.fields(index)
    )
    batch = batches[BatchPlan(rows, canvas, seeds=[0, 1])]
    labels = torch.tensor(index.classes.ids)[batch.targets.labels] - 1  # torchvision's numbering
    return index, batch._replace(targets=batch.targets._replace(labels=labels))


def peer_inputs(index: Index, batch: DetectionBatch) -> tuple[list, list]:
    """Images fill the canvas, so that both sides compute on the same pixels."""
    images, targets = [], []
    for n, row in enumerate(batch.rows.tolist()):
        valid, factor = batch.targets.valid[n], int(batch.sizes[n, 0]) / index.size(row)[0]
        outlines = [[(p * factor).ravel() for p in index.polygons(i)] for i in index.objects(row)]
        runs = [
            mask_codec.merge(mask_codec.frPyObjects(o, *batch.images.shape[2:])) for o in outlines
        ]
        masks = torch.from_numpy(np.stack([mask_codec.decode(item) for item in runs]))
        boxes, labels = batch.targets.boxes[n, valid], batch.targets.labels[n, valid] + 1
        images.append(batch.images[n] / 255)
        targets.append({"boxes": boxes, "labels": labels, "masks": masks})
        if batch.targets.keypoints is not None:
            points = np.stack([index.keypoints(item) for item in index.objects(row)])
            targets[-1]["keypoints"] = torch.from_numpy(points * (factor, factor, 1)).float()
    return images, targets


def _train_heads(model: Model, batch: DetectionBatch) -> None:
    with torch.no_grad():
        maps = model.backbone(batch.images, batch.sizes)
    heads = [p for name, p in model.named_parameters() if not name.startswith("backbone.")]
    optimizer = torch.optim.AdamW(heads, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-4, total_steps=_HEAD_STEPS)
    with mock.patch.object(model.backbone, "forward", return_value=maps):
        for step in range(_HEAD_STEPS):
            targets = batch.targets._replace(seeds=batch.targets.seeds + 2 * step)
            sum(model(batch._replace(targets=targets)).values()).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()


def _copy_to_peer(model: Model, peer: torch.nn.Module) -> None:
    """Converting each value's position shows where our values belong."""
    theirs = peer.state_dict()
    places = convert_layouts({k: torch.arange(v.numel()).view(v.shape) for k, v in theirs.items()})
    ours = model.state_dict()
    for key, tensor in theirs.items():
        tensor.put_(places[rename(key)], ours[rename(key)].contiguous())


def trained_weights(architecture: str, root: Path, folder: Path) -> Path:
    """Return torchvision's state dict, with heads that have partly learnt `coco_batch`."""
    path = folder / f"{architecture}.pth"
    if not path.exists():
        torch.manual_seed(0)
        peer = peer_model(architecture)
        _train_heads(
            model := own_model(architecture, peer), coco_batch(root, SMALL, architecture)[1]
        )
        _copy_to_peer(model, peer)
        torch.save(peer.state_dict(), path)
    return path


def trained_pair(architecture: str, weights: Path, **sizes: int) -> tuple[torch.nn.Module, Model]:
    peer = peer_model(architecture, **sizes)
    peer.load_state_dict(torch.load(weights))
    return peer, own_model(architecture, peer)


def seconds_of(work: Callable[[], object], hardware: Hardware) -> float:
    started = time.perf_counter()
    work()
    hardware.backend.synchronize(hardware.index)
    return time.perf_counter() - started


def stepper(model: torch.nn.Module, inputs: tuple, hardware: Hardware) -> Callable[[], float]:
    """Return a function that times a step. Its rate is 0, so the counts of RoIs stay equal."""
    device = hardware.device
    inputs = tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), inputs)
    trainable = [
        parameter for parameter in model.to(device).parameters() if parameter.requires_grad
    ]
    optimizer = torch.optim.SGD(trainable, lr=0.0, momentum=0.9, weight_decay=1e-4, fused=True)

    def step() -> None:
        with torch.autocast(device.type, torch.bfloat16, enabled=hardware.precision == "bf16"):
            loss = sum(model(*inputs).values())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return partial(seconds_of, step, hardware)
