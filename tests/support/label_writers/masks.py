"""Masks as pictures."""

import numpy as np

from support.label_writers.saver import NAMES


def write_id_maps(saver):
    place = saver.pick("{}/masks/{}.png", "{}/PedMasks/{}_mask.png", "{}/images/{}_mask.PNG")
    colours = saver.pick(
        np.array([0, 1, 2, 3], np.uint8),
        np.array([0, 26001, 26002, 7], np.uint16),
        np.array([[0, 0, 0], [255, 0, 0], [0, 255, 0], [255, 0, 1]], np.uint8),
    )
    for folder, pictures in saver.each():
        for picture in pictures:
            saver.image(f"{folder}/images", picture)
            ids = np.zeros(picture.size, int)
            for n, thing in enumerate(picture.things, 1):
                ids[thing.bitmap(picture.size)] = n
            saver.mask(place.format(folder, picture.stem), colours[ids])


def write_mask_files(saver):
    images, place = saver.pick(
        ("{0}/{1}/images", "{0}/{1}/masks/{2}.png"),
        ("{0}/images", "{0}/masks/{1}/{2}.png"),
        ("{0}/images", "{0}/annotations/{1}_{2}.png"),
    )
    for folder, pictures in saver.each():
        pictures[:] = [picture for picture in pictures if picture.things]
        for picture in pictures:
            saver.image(images.format(folder, picture.stem), picture)
            for n, thing in enumerate(picture.things):
                mask = thing.bitmap(picture.size) * np.uint8(saver.pick(1, 255))
                saver.mask(place.format(folder, picture.stem, n), mask)


def write_class_maps(saver):
    colours = np.array([[0, 0, 0], [250, 50, 83], [9, 9, 9], [0, 80, 250]], np.uint8)
    names, in_colour = ["background", *NAMES], saver.pick(False, True)
    if in_colour:
        lines = [f"{name}:{r},{g},{b}::" for name, (r, g, b) in zip(names, colours, strict=True)]
        saver.text("labelmap.txt", "\n".join(["# label:color_rgb:parts:actions", *lines]))
    elif saver.pick(False, True):
        saver.text("class_names.txt", "\n".join(names[saver.pick(0, 1) :]))
    else:
        saver.table("_classes.csv", [("Pixel Value", " Class"), *enumerate(names)])
    of_classes, of_objects = saver.pick(
        ("{}/SegmentationClass", "{}/SegmentationObject"),
        ("{}/masks/semantic", "{}/masks/instance"),
        ("{}/masks", None),
        ("{}annot", None),
    )
    for folder, pictures in saver.each():
        folder = {"t": "train", "v": "val"}[folder[0].lower()]
        for picture in pictures:
            saver.image(folder, picture)
            classes, ids = np.zeros((2, *picture.size), np.uint8)
            for n, thing in enumerate(picture.things, 1):
                inside = thing.bitmap(picture.size)
                classes[inside], ids[inside] = names.index(thing.name), 7 * n
            name = f"{picture.stem}.png"
            saver.mask(
                f"{of_classes.format(folder)}/{name}", colours[classes] if in_colour else classes
            )
            if of_objects:
                saver.mask(f"{of_objects.format(folder)}/{name}", ids)
