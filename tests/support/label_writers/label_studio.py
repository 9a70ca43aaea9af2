"""Label Studio's own JSON, in full and as JSON-MIN."""

from urllib.parse import quote

import numpy as np


def brush(bitmap):
    """The mask's RGBA values in blocks of up to 256: repeated where they are equal, or listed."""
    values = np.repeat(bitmap.ravel() * 255, 4).tolist()
    bits = f"{len(values):032b}{7:05b}" + "".join(f"{width - 1:04b}" for width in (3, 4, 8, 16))
    for start in range(0, len(values), 250):
        block = values[start : start + 250]
        repeats = len(set(block)) == 1
        bits += f"{repeats:d}10{len(block) - 1:08b}"
        bits += "".join(f"{value:08b}" for value in (block[:1] if repeats else block))
    return [int(bits[n : n + 8].ljust(8, "0"), 2) for n in range(0, len(bits), 8)]


def _address(saver, folder, picture):
    saver.image(folder, picture)
    place = saver.pick("/data/upload/1/0a1b2c3d-", "/data/local-files/?d=x%5C", "s3://bucket/")
    return f"{place}{quote(picture.stem)}.jpg"


def _export(saver, folder, annotated, minimal):
    tasks = []
    for number, (image, results) in enumerate(annotated, 1):
        if minimal:
            task = {"image": image, "id": number, "annotation_id": number}
            for result in results:
                value = {k: v for k, v in result.items() if k.startswith("original")} | result[
                    "value"
                ]
                if "choices" in value:
                    task["choice"] = value["choices"][0]
                else:
                    task.setdefault(result["from_name"], []).append(value)
        else:
            annotations = [{"result": results}, {"result": [], "was_cancelled": True}]
            task = {"id": number, "annotations": annotations, "data": {"image": image}}
        tasks.append(task)
    saver.json(f"{folder}/project-1-at-2025-01-01-10-00-0a1b2c3d.json", tasks)


def write_label_studio(saver):
    minimal, labels_apart = saver.pick(False, True), saver.pick(False, True)
    for folder, pictures in saver.each():
        annotated = []
        for picture in pictures:
            (height, width), results = picture.size, []
            for number, thing in enumerate(picture.things):
                points = [[100 * x / width, 100 * y / height] for x, y in thing.points]
                kind, shape = saver.pick(
                    ("polygon", {"points": points}),
                    ("brush", {"format": "rle", "rle": brush(thing.bitmap(picture.size))}),
                )
                values = {kind: shape | {f"{kind}labels": [thing.name]}}
                if labels_apart:
                    values = {kind: shape, "labels": shape | {"labels": [thing.name]}}
                region = {"id": f"r{number}", "original_width": width, "original_height": height}
                results += [region | {"from_name": tag, "value": v} for tag, v in values.items()]
            annotated.append((_address(saver, folder, picture), results))
        _export(saver, folder, annotated, minimal)


def write_label_studio_choices(saver):
    minimal = saver.pick(False, True)
    for folder, pictures in saver.each():
        annotated = []
        for picture in pictures:
            result = {"from_name": "choice", "value": {"choices": [picture.label]}}
            annotated.append((_address(saver, folder, picture), [result]))
        _export(saver, folder, annotated, minimal)
