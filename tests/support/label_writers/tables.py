"""CSV files of boxes and of classes."""

from support.label_writers.saver import NAMES


def write_csv_boxes(saver):
    has_header, one_file = saver.pick((True, False), (True, True), (False, False))
    header = ["filename", "width", "height", "class", "xmin", "ymin", "xmax", "ymax", "split"]
    header, everything = header[: 8 + one_file], []
    for folder, pictures in saver.each():
        rows = []
        for picture in pictures:
            name = f"{folder}/{saver.image(folder, picture)}"
            for label, box in [(t.name, t.corners) for t in picture.things] or [("", [""] * 4)]:
                full = [name, *picture.size[::-1], label, *box, folder][: len(header)]
                rows.append(full if has_header else [name, *box, label])
        everything += rows
        if not one_file:
            place = saver.pick(f"{folder}/_annotations.csv", f"{folder}_labels.CSV")
            saver.table(place, [header, *rows] if has_header else rows)
    if one_file:
        saver.table("labels.csv", [header, *everything])


def write_csv_classes(saver):
    one_hot = saver.pick(False, True)
    for folder, pictures in saver.each():
        rows = [["filename", *NAMES] if one_hot else ["id", saver.pick("label", "breed")]]
        for picture in pictures:
            name = saver.image(folder, picture)
            ticks = [f" {int(picture.label == label)}" for label in NAMES]
            rows.append([name, *ticks] if one_hot else [picture.stem, picture.label])
        saver.table(f"{folder}/_classes.csv" if one_hot else f"{folder}.csv", rows)
    saver.table("sample_submission.csv", [["id", "label"], ["IMG_2", "cat"]])
