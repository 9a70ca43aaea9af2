"""KITTI's text files."""


def write_kitti(saver):
    score = saver.pick("", " 0.9")
    for folder, pictures in saver.each():
        for picture in pictures:
            for camera in (2, 3):
                saver.image(f"{folder}/image_{camera}", picture)
            objects = [(t.name, t.corners) for t in picture.things] + [("DontCare", (1, 1, 5, 5))]
            lines = [
                f"{name} 0.00 0 -1.57 {x1:.2f} {y1:.2f} {x2:.2f} {y2:.2f} -1 1 1 8 4 9 0{score}"
                for name, (x1, y1, x2, y2) in objects
            ]
            saver.text(f"{folder}/label_2/{picture.stem}.txt", "\n".join(lines))
