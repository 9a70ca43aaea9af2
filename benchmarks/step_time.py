"""A full training step of the R50-FPN detectors, interleaved with torchvision at its best.

python benchmarks/step_time.py DATA/coco --precision fp32

Both sides get channels-last, a fused optimiser, and the same precision, weights, trainable layers
and images. The rate is 0, so the weights stay equal, and so do the counts of RoIs.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import timm
import torch
import torchvision
from pycocotools import mask as mask_codec
from torchvision.models import detection
from torchvision.models.detection.backbone_utils import _resnet_fpn_extractor
from torchvision.ops.feature_pyramid_network import LastLevelP6P7

from anydet.data.batches import DetectionBatches
from anydet.data.dataset import load_dataset
from anydet.data.image_cache import ImageSource
from anydet.data.index import Index
from anydet.data.plans import BatchPlan
from anydet.data.settings import AugmentSettings, DataSettings
from anydet.hardware.selection import HardwareRequest, select_hardware
from anydet.models.build import build_model, describe_architecture
from anydet.models.torchvision_weights import convert_state
from anydet.models.transfer import transfer_weights
from anydet.structures import DetectionBatch
from anydet.training.freezing import frozen_parameters, set_trainable

CLASSES = 90


def peer_model(architecture: str) -> torch.nn.Module:
    resnet = torchvision.models.resnet50(norm_layer=torchvision.ops.FrozenBatchNorm2d)
    resnet.load_state_dict(timm.create_model("resnet50.a1_in1k", pretrained=True).state_dict())
    if architecture == "maskrcnn":
        model = detection.MaskRCNN(_resnet_fpn_extractor(resnet, 3), CLASSES + 1, _skip_resize=True)
    else:
        backbone = _resnet_fpn_extractor(resnet, 3, [2, 3, 4], LastLevelP6P7(256, 256))
        model = detection.RetinaNet(backbone, CLASSES + 1, _skip_resize=True)
    return model.to(memory_format=torch.channels_last)


def own_model(architecture: str, peer: torch.nn.Module) -> torch.nn.Module:
    model = build_model(describe_architecture(architecture)[0](), CLASSES)
    names = [str(label) for label in range(CLASSES)]
    assert not transfer_weights(model, names, convert_state(peer.state_dict())[0], names).not_loaded
    set_trainable(model, frozen_parameters(model, 3), False)
    return model


def coco_batch(root: Path, canvas: tuple[int, int]) -> tuple[Index, DetectionBatch]:
    """The two 4:3 images whose object counts are nearest to COCO's mean of 7."""
    settings = DataSettings(root=str(root), min_size=canvas[0], canvas=canvas)
    index = load_dataset(settings, "masks", ("train",)).splits["train"]
    rows = [row for row in range(len(index)) if index.size(row) == (480, 640)]
    rows = sorted(rows, key=lambda row: abs(len(index.objects(row)) - 7))[:2]
    batches = DetectionBatches(
        ImageSource(index), settings.preprocessing, AugmentSettings(), masks=True
    )
    return index, batches[BatchPlan(rows, canvas, seeds=[0, 1])]


def peer_inputs(index: Index, batch: DetectionBatch) -> tuple[list, list]:
    images, targets = [], []
    for n, row in enumerate(batch.rows.tolist()):
        (height, width), valid = batch.sizes[n].tolist(), batch.targets.valid[n]
        factor = height / index.size(row)[0]
        outlines = [[(p * factor).ravel() for p in index.polygons(i)] for i in index.objects(row)]
        runs = [
            mask_codec.merge(mask_codec.frPyObjects(o, *batch.images.shape[2:])) for o in outlines
        ]
        masks = torch.from_numpy(np.stack([mask_codec.decode(item) for item in runs]))
        boxes, labels = batch.targets.boxes[n, valid], batch.targets.labels[n, valid] + 1
        images.append(batch.images[n, :, :height, :width] / 255)
        targets.append({"boxes": boxes, "labels": labels, "masks": masks[:, :height, :width]})
    return images, targets


def stepper(model: torch.nn.Module, inputs: tuple, precision: str) -> Callable[[], float]:
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.SGD(trainable, lr=0.0, momentum=0.9, weight_decay=1e-4, fused=True)
    print(f"  {type(model).__name__}: {sum(p.numel() for p in trainable):,} trainable parameters")

    def step() -> float:
        started = time.perf_counter()
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
            loss = sum(model(*inputs).values())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return time.perf_counter() - started

    return step


def compare(
    architecture: str, root: Path, canvas: tuple[int, int], precision: str, rounds: int
) -> None:
    print(f"{architecture}, {precision}, two images on {canvas[0]} x {canvas[1]}")
    torch.manual_seed(0)
    index, batch = coco_batch(root, canvas)
    peer = peer_model(architecture)
    own = own_model(architecture, peer)
    steps = stepper(peer, peer_inputs(index, batch), precision), stepper(own, (batch,), precision)
    rois: dict[str, int] = {}
    if architecture == "maskrcnn":
        for name, head in (
            ("torchvision", peer.roi_heads.mask_head),
            ("anydet", own.mask_head.tower),
        ):
            head.register_forward_pre_hook(lambda _, x, name=name: rois.update({name: len(x[0])}))
    times = [[step() for step in steps] for _ in range(rounds + 1)][1:]  # one round warms up
    theirs, ours = (statistics.median(column) for column in zip(*times, strict=True))
    ratios = sorted(first / second for first, second in times)
    print(f"  {int(batch.targets.valid.sum())} objects; RoIs in the mask head: {rois or 'none'}")
    print(
        f"  torchvision {theirs:.2f} s, anydet {ours:.2f} s: {statistics.median(ratios):.2f}x "
        f"({ratios[0]:.2f} to {ratios[-1]:.2f} over {rounds} rounds)"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="COCO 2017, or a part of it")
    parser.add_argument("--models", nargs="+", default=["maskrcnn", "retinanet"])
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--canvas", type=int, nargs=2, default=(512, 672))
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    hardware = select_hardware(HardwareRequest("cpu", options.precision))
    if hardware.notices:
        parser.error("this CPU only emulates bf16, so the figures would mean nothing")
    print(
        f"{hardware.describe()}, torch {torch.__version__}, torchvision {torchvision.__version__}"
    )
    for architecture in options.models:
        compare(
            architecture, options.root, tuple(options.canvas), options.precision, options.rounds
        )


if __name__ == "__main__":
    main()
