import pytest
import torch
from PIL import Image
from support import rocal_stand_in
from support.cli import tiny
from support.datasets import load, write_class_folders, write_coco, write_image

from anydet.commands import doctor
from anydet.commands.main import run_command
from anydet.data.settings import AugmentSettings
from anydet.hardware.rocal import RocalLoaders


@pytest.fixture
def rocal(monkeypatch):
    return rocal_stand_in.install(monkeypatch)


def test_ranks_share_the_images_and_objects_stay_on_their_pixels(rocal, tmp_path):
    write_coco(
        tmp_path, images=7, edit=lambda content: content["annotations"].__delitem__(slice(2))
    )
    write_image(tmp_path / "train/0_0.png")  # which has lost its objects
    exif, path = Image.Exif(), tmp_path / "train/0_3.png"
    exif[0x0112] = 6
    Image.open(path).transpose(Image.Transpose.ROTATE_90).save(path, "JPEG", exif=exif)
    Image.open(tmp_path / "train/0_4.png").save(tmp_path / "train/0_4.png", "JPEG")
    dataset, seen = load(tmp_path, min_size=96), []
    for rank in (0, 1):
        loaders = RocalLoaders(dataset.settings, masks=True, rank=rank, ranks=2, gpu=rank)
        stream = loaders.training(
            dataset.splits["train"], AugmentSettings(0.5, 0.5), 0, range(5), 2
        )
        batches = list(stream)  # past the end of a shard, and all kept, as a prefetcher would
        assert len(batches) == len(stream) == 5
        seen.append(set(torch.cat([batch.rows for batch in batches]).tolist()))
        for batch in batches:
            for pixels, boxes, valid in zip(
                batch.images, batch.targets.boxes, batch.targets.valid, strict=True
            ):
                expected = torch.zeros(pixels.shape[1:], dtype=torch.bool)
                for x1, y1, x2, y2 in boxes[valid].round().int().tolist():
                    expected[y1:y2, x1:x2] = True
                assert ((pixels[0] > 128) != expected).float().mean() < 0.005
    assert sorted([*seen[0], *seen[1]]) == list(range(7))
    assert all(p.released and not p.on_cpu for p in rocal_stand_in.Pipeline.made)


def test_each_rank_sees_each_class(rocal, tmp_path):
    dataset = load(
        write_class_folders(tmp_path, {"a": 10, "b": 10}), ("train",), "classes", image_size=32
    )
    index = dataset.splits["train"]
    for rank in (0, 1):
        loaders = RocalLoaders(dataset.settings, False, rank=rank, ranks=2)
        batches = list(loaders.training(index, AugmentSettings(), 0, range(5), 5))
        assert torch.cat([batch.targets for batch in batches]).sum(0).min() >= 3


@pytest.mark.parametrize("model", ["maskrcnn", "classifier"])
def test_a_model_trains_through_it(rocal, cli, model):
    assert cli.train(model, "data.loader=rocal").metrics["train/steps"] == 2
    assert [pipeline.on_cpu for pipeline in rocal_stand_in.Pipeline.made] == [True]


def test_its_absence_and_its_failures_are_errors(cli, monkeypatch):
    arguments = tiny("classifier", "data.loader=rocal")
    if doctor.why_rocal_missing():
        assert "/opt/rocm/lib" in cli.refused("train", arguments)
    rocal_stand_in.install(monkeypatch)
    monkeypatch.setattr(rocal_stand_in.Pipeline, "builds", False)
    assert "could not build" in cli.refused("train", arguments)


def test_the_doctor_compares_it_with_our_loader(rocal, monkeypatch, capsys):
    monkeypatch.setattr(doctor, "compare_with_cpu", lambda hardware: [])
    run_command("doctor", ["accelerator=cpu"])
    assert "rocAL on the CPU  ok" in capsys.readouterr().out
    resize = rocal.resize
    rocal.resize = lambda *images, scaling_mode, **options: resize(*images, **options)
    with pytest.raises(SystemExit):
        run_command("doctor", ["accelerator=cpu"])
    assert "rocAL on the CPU  MISMATCH" in capsys.readouterr().out
