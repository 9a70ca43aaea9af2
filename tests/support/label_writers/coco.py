"""COCO JSON."""

from support.label_writers.saver import NAMES, runs_of


def write_coco(saver):
    for folder, pictures in saver.each():
        ids = dict(zip(NAMES, saver.rng.permutation([0, 4, 90]).tolist(), strict=True))
        categories = [{"id": i, "name": name} for name, i in ids.items()]
        content = {"images": [], "annotations": [], "categories": categories}
        for n, picture in enumerate(pictures):
            image_id, (height, width) = saver.pick(n, f"ck{n}"), map(saver.number, picture.size)
            name = saver.image(folder, picture)
            content["images"].append(
                {"id": image_id, "file_name": name, "height": height, "width": width}
            )
            for thing in picture.things:
                runs = {
                    "size": picture.size,
                    "counts": runs_of(thing.bitmap(picture.size).ravel("F")),
                }
                outline = [[saver.number(v) for point in thing.points for v in point]]
                content["annotations"].append(
                    {
                        "image_id": saver.number(image_id),
                        "category_id": saver.number(ids[thing.name]),
                        "bbox": list(map(saver.number, thing.box)),
                        "segmentation": saver.pick(runs, outline),
                    }
                )
        saver.json(
            saver.pick(f"{folder}/result.json", f"annotations/instances_{folder}.json"), content
        )
