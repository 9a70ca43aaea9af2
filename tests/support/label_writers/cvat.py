"""CVAT's XML."""

from xml.sax.saxutils import quoteattr

from support.label_writers.saver import runs_of


def write_cvat(saver):
    project, texts = saver.pick(False, True), {}
    for folder, pictures in saver.each():
        text = ""
        for picture in pictures:
            name, (height, width) = (
                quoteattr(saver.image(f"images/{folder}", picture)),
                picture.size,
            )
            text += (
                f'<image name={name} height="{height}" width="{width}"'
                + f' subset="{folder}"' * project
                + ">\n"
            )
            for thing in picture.things:
                (x1, y1, x2, y2), label = thing.corners, quoteattr(thing.name)
                points = ";".join(f"{x:.2f},{y:.2f}" for x, y in thing.points)
                runs = ", ".join(
                    map(str, runs_of(thing.bitmap(picture.size)[y1:y2, x1:x2].ravel()))
                )
                window = f'left="{x1}" top="{y1}" width="{thing.width}" height="{thing.height}"'
                text += saver.pick(
                    f'<polygon label={label} points="{points}"/>',
                    f'<mask label={label} rle="{runs}" {window}/>',
                )
            text += '<points label="cat" points="1,1"/></image>\n'
        name = "annotations.xml" if project else f"{folder}.xml"
        texts[name] = texts.get(name, "") + text
    for name, text in texts.items():
        saver.text(name, f"<annotations>\n<version>1.1</version>{text}</annotations>")
