"""DOTA's text files."""


def write_dota(saver):
    header, difficult = (
        saver.pick([], ["imagesource:GoogleEarth", "gsd:0.14"]),
        saver.pick("", " 0"),
    )
    for folder, pictures in saver.each():
        for picture in pictures:
            saver.image(f"{folder}/images", picture)
            lines = []
            for thing in picture.things:
                x1, y1, x2, y2 = thing.corners
                corners = f"{x1 + 1} {y1} {x2} {y1 + 1} {x2 - 1} {y2} {x1} {y2 - 1}"
                lines.append(f"{corners} {thing.name}{difficult}")
            saver.text(f"{folder}/labelTxt/{picture.stem}.txt", "\n".join(header + lines))
