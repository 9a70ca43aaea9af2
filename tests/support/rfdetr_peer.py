"""The `rfdetr` package's model and loss beside ours, with the same weights and the same batch."""

import tempfile
from pathlib import Path

import torch
from rfdetr import config
from rfdetr.models.lwdetr import build_criterion_from_config, build_model_from_config
from safetensors.torch import save_file

from anydet.batches.transforms.patches import PATCH
from anydet.models.detr_family import library
from anydet.models.registry import build_model, model_class
from anydet.ops.set_losses import relative_boxes
from anydet.structures import DetectionBatch, Targets

_PUBLISHED = {
    "rfdetr": (config.RFDETRNanoConfig, config.TrainConfig),
    "rfdetr_seg": (config.RFDETRSegNanoConfig, config.SegmentationTrainConfig),
}


def as_in_transformers(state, ours, classes):
    """The package's tensors under transformers' names, by transformers' own loading."""
    spec = ours.settings.spec
    with tempfile.TemporaryDirectory() as folder:
        library.make_config(spec.config, classes).save_pretrained(folder)
        save_file({k: v.contiguous() for k, v in state.items()}, Path(folder, "model.safetensors"))
        tensors, _ = library.read_weights(folder, ours.settings.class_name(spec.config))
        return {name: tensor.clone() for name, tensor in tensors.items()}


@torch.no_grad()
def make_pair(name, classes, resolution=None, **changes):
    """The package's nano model and its criterion, and our model. The weights are random."""
    torch.manual_seed(0)
    model_config, train_config = _PUBLISHED[name]
    # With a file's name, the package fetches no backbone. Building does not open the file.
    settings = model_config(
        num_classes=classes - 1, pretrain_weights="none", device="cpu", **changes
    )
    training = train_config(dataset_dir=".", output_dir=".")
    theirs = build_model_from_config(settings, training)
    for weight in theirs.parameters():  # or else some layers start at 0, and hide what feeds them
        weight.add_(0.01 * torch.randn_like(weight))
    own = model_class(name).settings_class(resolution=resolution, config=changes)
    ours = build_model(own.resolved(None, lambda: None), classes)
    ours.network.load_state_dict(as_in_transformers(theirs.state_dict(), ours, classes))
    return theirs.train(), build_criterion_from_config(settings, training)[0].train(), ours.train()


def make_batch(size, counts, classes):
    """Our batch, and the package's targets. Masks are blocks of whole pixels, exact in both."""
    random, extent = torch.Generator().manual_seed(0), torch.tensor(size[::-1])
    shape = len(counts), max(8, *counts)
    images = torch.rand(len(counts), 3, 12, 12, generator=random) * 255
    images = torch.nn.functional.interpolate(images, size, mode="bilinear").to(torch.uint8)
    valid = torch.arange(shape[1]) < torch.tensor(counts)[:, None]
    start = (torch.rand(*shape, 2, generator=random) * extent / 2).floor()
    sides = (torch.rand(*shape, 2, generator=random) * extent / 10).floor() * 4 + 4
    boxes = torch.cat((start, start + sides), -1) * valid[..., None]
    labels = torch.randint(classes, shape, generator=random) * valid
    blocks = torch.randint(2, (*shape, 4, 4), generator=random, dtype=torch.uint8)
    patches = 255 * blocks.repeat_interleave(PATCH // 4, 2).repeat_interleave(PATCH // 4, 3)
    masks = torch.zeros(*shape, *size, dtype=torch.bool)
    for n, slot in valid.nonzero().tolist():
        x1, y1, x2, y2 = boxes[n, slot].long().tolist()
        rows = blocks[n, slot].repeat_interleave((y2 - y1) // 4, 0)
        masks[n, slot, y1:y2, x1:x2] = rows.repeat_interleave((x2 - x1) // 4, 1)
    sizes, rows = torch.tensor([size] * len(counts)), torch.arange(len(counts))
    batch = DetectionBatch(images, sizes, rows, Targets(boxes, labels, valid, rows, patches, valid))
    fields = {"boxes": relative_boxes(boxes, sizes), "labels": labels, "masks": masks}
    return batch, [{k: v[n, :count] for k, v in fields.items()} for n, count in enumerate(counts)]


def their_losses(model, criterion, pixels, targets):
    """The package's weighted terms, by its own names."""
    if model.segmentation_head is None:
        targets = [{key: each[key] for key in ("boxes", "labels")} for each in targets]
    terms, weights = criterion(model(pixels), targets), criterion.weight_dict
    return {name: weights[name] * term for name, term in terms.items() if name in weights}
