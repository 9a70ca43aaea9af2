"""Pascal VOC, with boxes or with polygons too."""

from xml.sax.saxutils import escape


def write_voc(saver, polygons=False):
    beside = saver.pick(False, True)
    for folder, pictures in saver.each():
        for picture in pictures:
            name = saver.image(folder if beside else f"{folder}/images", picture)
            text = f"<annotation>\n<filename>{escape(name)}</filename>"
            text += "<size><height>{}</height><width>{}</width></size>".format(*picture.size)
            for thing in picture.things:
                box = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>".format(
                    *thing.corners
                )
                shape = f"<bndbox>{box}</bndbox>"
                if polygons:
                    points = enumerate(thing.points, 1)
                    corners = (f"<x{n}>{x}</x{n}><y{n}>{y}</y{n}>" for n, (x, y) in points)
                    shape = f"{saver.pick(shape, '')}<polygon>{''.join(corners)}</polygon>"
                text += f"<object><name>{escape(thing.name)}</name>{shape}</object>\n"
            place = folder if beside else f"{folder}/Annotations"
            saver.text(
                f"{place}/{picture.stem}{saver.pick('.xml', '.XML')}", f"{text}</annotation>"
            )


def write_voc_polygons(saver):
    write_voc(saver, polygons=True)
