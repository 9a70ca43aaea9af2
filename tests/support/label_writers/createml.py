"""Apple's Create ML."""


def write_createml(saver):
    per_image = saver.pick(False, True)
    image_key, boxes_key = saver.pick(("image", "annotations"), ("imagefilename", "annotation"))
    for folder, pictures in saver.each():
        entries = []
        for picture in pictures:
            boxes = []
            for thing in picture.things:
                x, y, width, height = thing.box
                box = {"x": x + width / 2, "y": y + height / 2, "width": width, "height": height}
                box = {key: saver.number(value) for key, value in box.items()}
                boxes.append({"label": thing.name, "coordinates": box})
            entries.append({image_key: saver.image(folder, picture), boxes_key: boxes})
            if per_image:
                saver.json(f"{folder}/{picture.stem}.json", entries[-1:])
        if not per_image:
            saver.json(f"{folder}/_annotations.createml.json", entries)
