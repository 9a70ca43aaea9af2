"""Labels and detections that are made up together, for tests that need no model."""

import numpy as np

from anydet.datasets.dataset import load_dataset
from anydet.datasets.settings import DataSettings, SplitPaths
from anydet.evaluation.detection import DetectionEvaluator
from anydet.tasks import BOXES
from support.datasets import write_json


def index_of(folder, images, names=("a", "b"), size=(400, 400)):
    """`images` holds a list of (label, box, is_crowd) for each image. No image file is written."""
    content = {"images": [], "annotations": []}
    content["categories"] = [{"id": n, "name": name} for n, name in enumerate(names, 1)]
    for number, objects in enumerate(images, 1):
        frame = {"height": size[0], "width": size[1]}
        content["images"].append({"id": number, "file_name": f"{number}.png", **frame})
        for label, box, crowd in objects:
            annotation = {
                "image_id": number,
                "category_id": label + 1,
                "bbox": list(map(float, box)),
            }
            annotation |= {"id": len(content["annotations"]) + 1, "iscrowd": int(crowd)}
            content["annotations"].append(annotation | {"area": float(box[2] * box[3])})
    path = write_json(folder / "labels.json", content)
    settings = DataSettings(val=SplitPaths(str(path)))
    return load_dataset(settings, BOXES, ("val",), with_images=False).splits["val"]


def random_scenes(rng, count, crowds=0.0):
    """Objects on a grid, and a detector's results for them. It finds some images harder."""
    images, results = [], []
    for number in range(1, count + 1):
        objects, hardness = [], rng.uniform(0.02, 0.15)
        for cell in rng.permutation(16)[: rng.integers(7)].tolist():
            label, box = int(rng.random() < 0.35), np.array([cell % 4 * 100, cell // 4 * 100, 0, 0])
            box = box + rng.uniform((15, 15, 30, 30), (25, 25, 60, 60))
            objects.append((label, box, rng.random() < crowds))
            if rng.random() < 0.85:
                found = box + rng.normal(0, hardness, 4) * np.tile(box[2:], 2)
                results.append(result(number, label, found.clip(min=1), rng.beta(4, 2)))
        for _ in range(rng.integers(3)):
            box = rng.uniform((0, 0, 30, 30), (330, 330, 60, 60))
            results.append(result(number, int(rng.integers(2)), box, rng.beta(2, 4)))
        images.append(objects)
    return images, results


def result(image_id, label, box, score):
    return {
        "image_id": image_id,
        "category_id": label + 1,
        "bbox": list(map(float, box)),
        "score": float(score),
    }


def evaluator_of(index, results, scorer="hotcoco"):
    evaluator = DetectionEvaluator(index, BOXES.iou_types, 100, scorer, has_images=False)
    evaluator.add_results(results)
    return evaluator
