"""VGG Image Annotator."""


def write_via(saver):
    version = saver.pick(1, 2, "project")
    for folder, pictures in saver.each():
        entries = {}
        for picture in pictures:
            regions = []
            for thing in picture.things:
                xs, ys = (
                    [saver.number(v) for v in axis] for axis in zip(*thing.points, strict=True)
                )
                shape = {"name": "polygon", "all_points_x": xs, "all_points_y": ys}
                regions.append(
                    {
                        "shape_attributes": shape,
                        "region_attributes": {"Class": thing.name, "note": "x"},
                    }
                )
            name = saver.image(folder, picture)
            regions = dict(enumerate(regions)) if version == 1 else regions
            entries[f"{name}123"] = {
                "filename": name,
                "size": 123,
                "regions": regions,
                "file_attributes": {},
            }
        content = (
            {"_via_settings": {}, "_via_img_metadata": entries} if version == "project" else entries
        )
        saver.json(f"{folder}/via_region_data.json", content)
