import json
import subprocess
import sys
import weakref

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as mask_codec
from support.datasets import write_image

from anydet import Predictor, UserError
from anydet_runtime.inputs import backlog
from anydet_runtime.predict import sources as source_files

BOXES = [(6, 8, 18, 20), (36, 14, 20, 22)]


def by_image(run):
    images = {}
    for entry in run.read("predictions.json"):
        images.setdefault(entry["image_id"], []).append(entry)
    return images


def test_predict_gives_what_evaluate_gives(cli, trained, model_file):
    folder = f"{trained.config['data']['root']}/val"
    scored = by_image(
        cli.run("evaluate", [f"checkpoint={model_file}"], "precision=fp32 report=false")
    )
    run = cli.predict(model_file, folder, "picture_threshold=0")
    assert len(scored) == 6
    for expected, (name, actual) in zip(scored.values(), by_image(run).items(), strict=True):
        for key in ("category_id", "bbox", "score"):
            np.testing.assert_allclose(
                *([e[key] for e in x] for x in (actual, expected)), atol=2e-3
            )
        assert len(Image.open(run.folder / "pictures" / f"{name}.jpg").getcolors(10**6)) > 500


def test_every_kind_of_image_is_read_and_a_bad_one_is_reported(cli, trained):
    source = cli.folder / "my photos [1]"
    plain = Image.open(write_image(source / "a" / "x.png", boxes=BOXES)).convert("L")
    exif = Image.Exif()
    exif[0x0112] = 6
    (source / "b").mkdir()
    for name, image, options in (
        ("a/x.png", plain.convert("RGB"), {}),
        ("a/x.bmp", plain, {}),
        ("b/x.png", plain.convert("P"), {}),
        ("alpha.PNG", plain.convert("RGBA"), {}),
        ("cmyk.tif", plain.convert("CMYK"), {}),
        ("deep.png", Image.fromarray(np.asarray(plain).astype(np.uint16) * 257), {}),
        ("turned é.png", plain.transpose(Image.Transpose.ROTATE_90), {"exif": exif}),
    ):
        image.save(source / name, **options)
    (source / "broken.jpg").write_bytes(b"\xff\xd8 not quite")
    (source / "notes.txt").write_text("not an image", encoding="utf-8")
    before = sorted(source.rglob("*"))
    run = cli.predict(trained.path(), source, "data.batch_size=3")
    found = by_image(run)
    assert len(found) == len(list(run.folder.rglob("*.jpg"))) == 7
    for entries in found.values():
        np.testing.assert_allclose(
            *([e["bbox"] for e in x] for x in (entries, found["a/x.png"])), atol=0.01
        )
    assert list(run.read("unreadable.json")) == ["broken.jpg"] and "broken.jpg" in run.text
    assert sorted(source.rglob("*")) == before
    globbed = cli.predict(trained.path(), source / "**" / "x.png", "pictures=false")
    assert list(by_image(globbed)) == ["a/x.png", "b/x.png"]
    assert not (globbed.folder / "pictures").exists()
    for name, cause in (
        ("broken.jpg", "cannot be read"),
        ("c", "not exist"),
        ("*.gif", "no images"),
    ):
        assert cause in cli.refused(
            "predict", [f"checkpoint={trained.path()}", f"source={source / name}"]
        )


def test_predict_holds_only_a_few_images(cli, trained, monkeypatch):
    for n in range(24):
        write_image(cli.folder / "photos" / f"{n}.png")
    monkeypatch.setattr(backlog, "_THREADS", 2)
    load, seen, alive = source_files.load_image, [], []

    def watched(*arguments):
        seen.append(weakref.ref(image := load(*arguments)))
        alive.append(sum(each() is not None for each in seen))
        return image

    monkeypatch.setattr(source_files, "load_image", watched)
    cli.predict(trained.path(), "photos", "data.batch_size=2")
    assert len(seen) == 24 and max(alive) <= 6


def test_the_predictor_takes_paths_bytes_images_and_arrays(model_file, tmp_path):
    path = write_image(tmp_path / "a.png", boxes=BOXES)
    upright = write_image(tmp_path / "b.png", (40, 60), BOXES[:1])
    predictor, image = Predictor(model_file), Image.open(path)
    first = predictor.predict(path)
    sources = [str(path), upright, path.read_bytes(), image, np.asarray(image)]
    many = list(predictor.predict_many(iter(sources)))
    assert [each.size for each in many[:2]] == [(48, 64), (60, 40)]
    np.testing.assert_allclose(many.pop(1).boxes, predictor.predict(upright).boxes, atol=1e-3)
    for each in many:
        np.testing.assert_allclose(each.boxes, first.boxes, atol=1e-3)
    assert set(first.names) <= set(predictor.class_names) and set(first.category_ids) <= {3, 7}
    encoded = [mask_codec.decode(entry["segmentation"]) for entry in first.to_coco()]
    assert first.masks.any() and np.array_equal(first.masks, encoded)
    threshold = float(first.scores[2:4].mean())  # the third is another class's box of an object
    strict = Predictor(model_file, score_threshold=threshold).predict(path)
    assert (len(first.above(threshold)), len(strict)) == (3, len(BOXES))
    with pytest.raises(UserError, match="uint8"):
        predictor.predict(np.zeros((3, 48, 64), np.float32))


def test_a_classifier_names_its_best_classes(cli):
    run = cli.train("classifier", "log_model=true")
    photo = write_image(cli.folder / "photo.jpg", boxes=BOXES)
    prediction = Predictor(run.path("best")).predict(photo)
    assert prediction.boxes is None and prediction.scores.sum() == pytest.approx(1)
    predicted = cli.predict(run.path("best"), photo)
    (entry,) = predicted.read("predictions.json")
    assert [best["name"] for best in entry["top"]] == prediction.names
    assert (predicted.folder / "pictures/photo.jpg").is_file()


LOAD_FROM_MLFLOW = """
import json, sys, mlflow, pandas
model = mlflow.pyfunc.load_model(mlflow.register_model(sys.argv[1], "shapes").source)
table = model.predict(pandas.DataFrame({"image": [open(sys.argv[2], "rb").read()]}))
print(json.dumps([model.metadata.get_input_schema().input_names(), table["predictions"][0]]))
"""


@pytest.mark.slow
def test_a_logged_model_gives_the_predictors_detections_in_a_fresh_process(cli, trained):
    photo = write_image(cli.folder / "photo.png", boxes=BOXES)
    uri = f"runs:/{trained.checkpoint()['run_id']}/model"
    line = [sys.executable, "-c", LOAD_FROM_MLFLOW, uri, photo]
    printed = subprocess.run(line, stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout
    expected = Predictor(trained.path("best")).predict(photo).to_coco()
    assert uri in trained.text and expected
    assert json.loads(printed.splitlines()[-1]) == [["image"], expected]
