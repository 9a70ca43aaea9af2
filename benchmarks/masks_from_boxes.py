"""How good and how fast `anydet label make=masks` is, on a COCO dataset that has true masks.

    python benchmarks/masks_from_boxes.py iou DATASET FOLDER
    python benchmarks/masks_from_boxes.py speed DATASET FOLDER [--images N] [KEY=VALUE ...]
    python benchmarks/masks_from_boxes.py training DATASET FOLDER [KEY=VALUE ...]

`iou` takes the masks away, has them drawn again from the boxes, and compares. `speed` times the
whole command beside a plain transformers loop. `training` follows `iou`: it trains once on the true
masks and once on the drawn ones, and scores both on the true ones.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from pycocotools import mask as mask_codec

import anydet
from anydet.datasets.dataset import survey_dataset
from anydet.datasets.formats.coco_writing import coco_content, object_mask
from anydet.datasets.index import Index
from anydet.datasets.settings import DataSettings
from anydet.hardware.selection import HardwareRequest, select_hardware
from anydet.storage.outputs import write_json

SAM = "facebook/sam2.1-hiera-tiny"


def splits_of(root: Path) -> dict[str, Index]:
    return survey_dataset(DataSettings(root=str(root)), None).splits


def keys_for(splits: dict[str, Index], folder: Path, masks: bool) -> list[str]:
    """Write the labels, with or without their masks, and return the keys that name them."""
    keys = []
    for split, index in splits.items():
        content = coco_content(index, lambda file: Path(file).name)
        for annotation in content["annotations"] if not masks else ():
            del annotation["segmentation"], annotation["area"]
        path = write_json(folder / f"instances_{split}.json", content, indent=None)
        images = Path(index.file(0)).parent
        keys += [f"data.{split}.annotations={path}", f"data.{split}.images={images}"]
    return keys


def label(splits: dict[str, Index], folder: Path, keys: list[str]) -> Path:
    boxes = keys_for(splits, folder / "boxes", masks=False)
    result = anydet.label(["make=masks", *boxes, f"output_dir={folder / 'drawn'}", *keys])
    return result.output_dir / "labels"


def iou(splits: dict[str, Index], folder: Path, keys: list[str]) -> None:
    drawn, overlaps = splits_of(label(splits, folder, keys)), []
    for split, truth in splits.items():
        made, rows = drawn[split], truth.image_of_object
        assert made.digests.tolist() == truth.digests.tolist()
        for item in np.flatnonzero(truth.has_mask & ~truth.crowd):
            true, own = (object_mask(x, item, truth.size(rows[item])) for x in (truth, made))
            overlaps.append(mask_codec.iou([own], [true], [0]).item() if own else 0)
    print(f"Mean IoU {np.mean(overlaps):.3f} over {len(overlaps):,} objects")


def plain_loop(splits: dict[str, Index], device: torch.device, bf16: bool) -> None:
    """As transformers' documentation has it, with all of an image's boxes in one call."""
    from transformers import Sam2Model, Sam2Processor

    model, processor = Sam2Model.from_pretrained(SAM).to(device), Sam2Processor.from_pretrained(SAM)
    for index in splits.values():
        for row in range(len(index)):
            image, boxes = (
                Image.open(index.file(row)).convert("RGB"),
                index.boxes[index.objects(row)],
            )
            corners = np.hstack((boxes[:, :2], boxes[:, :2] + boxes[:, 2:])).tolist()
            inputs = processor(image, input_boxes=[corners], return_tensors="pt").to(device)
            with torch.no_grad(), torch.autocast(device.type, torch.bfloat16, enabled=bf16):
                logits = model(**inputs, multimask_output=False).pred_masks
            processor.post_process_masks(logits.float().cpu(), inputs["original_sizes"])


def speed(splits: dict[str, Index], folder: Path, keys: list[str]) -> None:
    from transformers import Sam2Model, Sam2Processor  # noqa: F401  so that no timing has imports

    import anydet.workflows.label.masks  # noqa: F401

    device, count = select_hardware(HardwareRequest()).device, sum(map(len, splits.values()))
    ways = {
        "anydet label": lambda: label(splits, folder / "default", keys),
        "anydet label, fp32": lambda: label(splits, folder / "fp32", [*keys, "precision=fp32"]),
        "plain loop, fp32": lambda: plain_loop(splits, device, bf16=False),
        "plain loop, bf16 autocast": lambda: plain_loop(splits, device, bf16=True),
    }
    for name, run in ways.items():
        wall, cpu = time.perf_counter(), time.process_time()
        run()
        wall, cpu = (time.perf_counter() - wall) / count, (time.process_time() - cpu) / count
        print(f"{name}: {wall:.2f} s an image, and {cpu:.2f} s of CPU time", flush=True)


def training(splits: dict[str, Index], folder: Path, keys: list[str]) -> None:
    true, drawn = keys_for(splits, folder / "true", masks=True), folder / "drawn/labels"
    trains_on = {
        "true": [],
        "drawn": [
            f"data.train.annotations={drawn}/annotations/instances_train.json",
            f"data.train.images={drawn}/train",
        ],
    }
    for name, own in trains_on.items():
        data = [key for key in true if not (own and key.startswith("data.train."))] + own
        run = anydet.train(["experiment=auto", *data, f"output_dir={folder / f'on_{name}'}", *keys])
        scores = {key: run.metrics[key] for key in ("val/segm/AP", "val/bbox/AP")}
        print(f"Trained on {name} masks: {json.dumps(scores)}", flush=True)


if __name__ == "__main__":
    measures = {measure.__name__: measure for measure in (iou, speed, training)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("folder", type=Path, help="for the outputs")
    parser.add_argument("--images", type=int, help="at most so many of each split")
    given, keys = parser.parse_known_args()
    splits = splits_of(given.dataset.absolute())
    splits = {s: x.select_images(np.arange(len(x))[: given.images]) for s, x in splits.items()}
    measures[given.measure](splits, given.folder.absolute(), keys)
