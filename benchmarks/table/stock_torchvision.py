"""The accuracy peer: torchvision's detectors, trained by a plain loop and scored by pycocotools.

python benchmarks/table/stock_torchvision.py maskrcnn DATA/potholes 256 320

Nothing here imports anydet, so a fault in anydet's data or scoring cannot reach both sides.
"""

import argparse
import contextlib
import io
import json
import random
import time
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import timm
import torch
import torchvision
from PIL import Image
from pycocotools import mask as mask_codec
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.models.detection import MaskRCNN, RetinaNet
from torchvision.models.detection.backbone_utils import _resnet_fpn_extractor
from torchvision.ops import FrozenBatchNorm2d
from torchvision.ops.feature_pyramid_network import LastLevelP6P7
from torchvision.transforms.functional import to_tensor


def build_model(architecture: str, classes: int, min_size: int, max_size: int) -> torch.nn.Module:
    """Build what torchvision's ResNet-50 builders build, on timm's pretrained ResNet-18."""
    resnet = torchvision.models.resnet18(norm_layer=FrozenBatchNorm2d)
    resnet.load_state_dict(timm.create_model("resnet18.a1_in1k", pretrained=True).state_dict())
    sizes = {"min_size": min_size, "max_size": max_size}
    if architecture == "maskrcnn":
        return MaskRCNN(_resnet_fpn_extractor(resnet, 3), classes + 1, **sizes)
    backbone = _resnet_fpn_extractor(resnet, 3, [2, 3, 4], LastLevelP6P7(256, 256))
    return RetinaNet(backbone, classes + 1, **sizes)


def read_split(root: Path, split: str) -> tuple[COCO, Path]:
    """Return a split's labels and image folder, from a COCO or a Pascal VOC layout."""
    if not (root / "ImageSets").is_dir():
        return COCO(root / "annotations" / f"instances_{split}.json"), root / split
    stems = (root / "ImageSets" / "Main" / f"{split}.txt").read_text(encoding="utf-8").split()
    files = {path.stem: ElementTree.parse(path) for path in (root / "Annotations").glob("*.xml")}
    names = sorted({node.text for file in files.values() for node in file.iterfind("object/name")})
    objects: list[dict[str, Any]] = []
    for image_id, stem in enumerate(stems):
        for node in files[stem].iterfind("object"):
            corners = ("xmin", "ymin", "xmax", "ymax")
            x1, y1, x2, y2 = (float(node.findtext(f"bndbox/{corner}")) for corner in corners)
            if x2 > x1 and y2 > y1:
                objects.append(
                    {
                        "id": len(objects) + 1,
                        "image_id": image_id,
                        "category_id": names.index(node.findtext("name")) + 1,
                        "bbox": [x1, y1, x2 - x1, y2 - y1],
                        "area": (x2 - x1) * (y2 - y1),
                        "iscrowd": 0,
                    }
                )
    truth = COCO()
    truth.dataset = {
        "images": [{"id": n, "file_name": f"{stem}.jpg"} for n, stem in enumerate(stems)],
        "categories": [{"id": n + 1, "name": name} for n, name in enumerate(names)],
        "annotations": objects,
    }
    truth.createIndex()
    return truth, root / "JPEGImages"


def _image(truth: COCO, folder: Path, image_id: int) -> torch.Tensor:
    return to_tensor(Image.open(folder / truth.imgs[image_id]["file_name"]).convert("RGB"))


def _example(truth: COCO, folder: Path, image_id: int, masks: bool) -> tuple[torch.Tensor, dict]:
    image, objects = _image(truth, folder, image_id), truth.imgToAnns[image_id]
    boxes = torch.tensor([item["bbox"] for item in objects], dtype=torch.float32).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    labels = torch.tensor([item["category_id"] for item in objects], dtype=torch.int64)
    target = {"boxes": boxes, "labels": labels}
    if masks:
        target["masks"] = torch.from_numpy(np.stack([truth.annToMask(item) for item in objects]))
    if random.random() < 0.5:
        image = image.flip(-1)
        boxes[:, [0, 2]] = image.shape[-1] - boxes[:, [2, 0]]
        if masks:
            target["masks"] = target["masks"].flip(-1)
    return image, target


def _train(model: torch.nn.Module, truth: COCO, folder: Path, steps: int, batch_size: int) -> None:
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trainable, lr=3e-4, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-4, total_steps=steps)
    masks = isinstance(model, MaskRCNN)
    queue: list[int] = []
    model.train()
    for _ in range(steps):
        if len(queue) < batch_size:
            queue += random.sample(list(truth.imgs), len(truth.imgs))
        examples = [_example(truth, folder, queue.pop(0), masks) for _ in range(batch_size)]
        images, targets = zip(*examples, strict=True)
        optimizer.zero_grad()
        sum(model(list(images), list(targets)).values()).backward()
        optimizer.step()
        schedule.step()


@torch.inference_mode()
def score(model: torch.nn.Module, truth: COCO, folder: Path) -> dict[str, float]:
    model.eval()
    results = []
    for image_id in truth.imgs:
        found = model([_image(truth, folder, image_id)])[0]
        for n, (x1, y1, x2, y2) in enumerate(found["boxes"].tolist()):
            result = {
                "image_id": image_id,
                "category_id": int(found["labels"][n]),
                "score": float(found["scores"][n]),
                "bbox": [x1, y1, x2 - x1, y2 - y1],
            }
            if "masks" in found:
                bitmap = np.asfortranarray((found["masks"][n, 0] > 0.5).numpy(), dtype=np.uint8)
                result["segmentation"] = mask_codec.encode(bitmap)
            results.append(result)
    figures = {}
    for kind in ("bbox", "segm") if isinstance(model, MaskRCNN) else ("bbox",):
        scorer = COCOeval(truth, truth.loadRes(results), kind)
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
        figures[f"val/{kind}/AP"] = float(scorer.stats[0])
    return figures


def train_and_score(
    architecture: str, root: Path, min_size: int, max_size: int, steps: int, seed: int
) -> dict[str, float]:
    """Train at batch 2 with frozen norms, AdamW at 3e-4, one cycle and flips; return the AP."""
    random.seed(seed)
    torch.manual_seed(seed)
    with contextlib.redirect_stdout(io.StringIO()):
        truth, folder = read_split(root, "train")
        model = build_model(architecture, len(truth.cats), min_size, max_size)
        model.to(memory_format=torch.channels_last)
        _train(model, truth, folder, steps, batch_size=2)
        return score(model, *read_split(root, "val"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("architecture", choices=["maskrcnn", "retinanet"])
    parser.add_argument("root", type=Path)
    parser.add_argument("min_size", type=int)
    parser.add_argument("max_size", type=int)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    scores = train_and_score(**vars(parser.parse_args()))
    print(json.dumps({"scores": scores, "processor_seconds": time.process_time()}))


if __name__ == "__main__":
    main()
