"""Points follow their pixels through every transform, and left stays left."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image
from support import rocal_stand_in
from support.datasets import kinds, load
from support.kites import COLOURS, NAMES, is_left_on_the_left, write_kites
from torchvision import tv_tensors
from torchvision.transforms import v2

from anydet.batches.loading.image_cache import ImageSource
from anydet.batches.loading.loaders import Loaders
from anydet.batches.loading.plans import BatchPlan
from anydet.batches.loading.rocal.loader import RocalLoaders
from anydet.batches.transforms.keypoint_transforms import WithKeypoints
from anydet.batches.transforms.placement import Placement
from anydet.datasets.matching import match_to_model
from anydet.datasets.settings import NO_AUGMENTATION
from anydet.tasks import KEYPOINTS
from anydet_runtime.errors import UserError
from anydet_runtime.skeleton import Skeleton

EVERYTHING = {"hflip": 0.5, "vflip": 0.5, "rot90": 0.5, "mosaic": 0.5, "scale_jitter": (1, 2)}


def step(name, **arguments):
    return {"_target_": f"torchvision.transforms.v2.{name}", **arguments}


def own(function):
    return {"_target_": f"{__name__}.{function.__name__}", "_partial_": True}


def flip_by_hand(image, target, swaps=False, moves_points=True):
    width = image.shape[-1]
    target["boxes"][:, [2, 0]] = width - target["boxes"][:, [0, 2]]
    if moves_points:
        target["keypoints"][..., 0] = width - target["keypoints"][..., 0]
    if swaps:
        target["keypoints"][:, [1, 2]] = target["keypoints"][:, [2, 1]]
    return image.flip(-1), target


CASES = {
    "none": {},
    "scales": {"scales": (1.0, 1.3)},
    "crops": {"scale_jitter": (1.2, 2.5)},
    "hflip": {"hflip": 0.5},
    "both flips": {"hflip": 0.5, "vflip": 0.5},
    "turns": {"rot90": 0.7},
    "mosaic": {"mosaic": 1.0, "mosaic_until": 1.0},
    "everything": EVERYTHING,
    "torchvision's flips": [step("RandomHorizontalFlip"), step("RandomVerticalFlip")],
    "nested": [step("Compose", transforms=[step("RandomVerticalFlip"), step("Resize", size=80)])],
    "rotation": [step("RandomRotation", degrees=180), step("RandomHorizontalFlip")],
    "affine": [step("RandomAffine", degrees=40, translate=[0.2, 0.2], shear=10)],
    "perspective": [step("RandomPerspective", distortion_scale=0.3)],
    "crop and pad": [step("RandomCrop", size=60), step("Pad", padding=18)],
    "crop and pad in one step": [
        step("Compose", transforms=[step("RandomCrop", size=60), step("Pad", padding=18)])
    ],
    "sanitised": [step("RandomCrop", size=70), step("SanitizeBoundingBoxes", min_size=20)],
    "zoom": [step("RandomZoomOut", side_range=[1, 1.3])],
    "a flip by hand": [own(flip_by_hand)],
    "a flip that swaps": [own(flip_by_hand) | {"swaps": True}],
}


@pytest.fixture(scope="module")
def kites(tmp_path_factory):
    return load(write_kites(tmp_path_factory.mktemp("kites")), ("train",), "keypoints", min_size=96)


def with_flips(index, flips):
    return index.with_skeleton(replace(index.classes.skeleton, flips=flips))


def objects_of(dataset, case, index=None, batches=12, loader=Loaders, **keys):
    """Each training object's image [h, w, 3], its points [J, 2] on it, and their flags [J]."""
    case = {"transforms": tuple(case)} if isinstance(case, list) else case
    loaders = loader(replace(dataset.settings, num_workers=0, **keys), KEYPOINTS)
    index, augment = index or dataset.splits["train"], replace(NO_AUGMENTATION, **case)
    for batch in loaders.training(index, augment, 0, range(batches), -(-len(index) // 2)):
        targets = batch.targets
        assert torch.equal(targets.has_keypoints, targets.keypoints[..., 2].any(2))
        assert not targets.keypoints[targets.keypoints[..., 2] == 0].any()
        for n, slot in targets.has_keypoints.nonzero().tolist():
            (height, width), box = batch.sizes[n], targets.boxes[n, slot].numpy()
            shares = targets.keypoints[n, slot].numpy()
            image = batch.images[n, :, :height, :width].permute(1, 2, 0).numpy()
            yield image, box[:2] + shares[:, :2] * (box[2:] - box[:2]), shares[:, 2]


def check_on_their_discs(objects):
    """Returns the points of the kites that have all four."""
    whole, checked = [], 0
    for image, points, flags in objects:
        for point, colour in zip(points[flags > 0], np.array(COLOURS)[flags > 0], strict=True):
            assert (point > -0.01).all()
            assert (point < np.array(image.shape[1::-1]) + 0.01).all()
            x, y = point.astype(int)  # a neighbour will do, as a point may lie on a crop's edge
            near = image[max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2].reshape(-1, 3)
            assert abs(near - colour).max(1).min() < 70
            checked += 1
        whole += [points] * int(flags.all())
    assert checked > 30
    return whole


@pytest.mark.parametrize("case", CASES)
def test_points_follow_their_pixels_and_left_stays_left(kites, case):
    whole = check_on_their_discs(objects_of(kites, CASES[case]))
    assert whole
    assert all(map(is_left_on_the_left, whole))


@pytest.mark.parametrize("keys", [{"tile": 96, "tile_scale": 1}, {"cache_images": True}], ids=str)
def test_tiles_and_cached_images_keep_points_on_their_pixels(kites, keys):
    whole = check_on_their_discs(objects_of(kites, EVERYTHING, batches=30, **keys))
    assert whole
    assert all(map(is_left_on_the_left, whole))


def test_points_stay_on_photos_that_were_enlarged_and_are_stored_sideways(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    for path in (write_kites(tmp_path, ("train",)) / "train").iterdir():
        with Image.open(path) as image:
            stored = image.resize((256, 192)).transpose(Image.Transpose.ROTATE_90)
        stored.save(path, exif=exif)
    dataset = load(tmp_path, ("train",), "keypoints", min_size=96)
    assert kinds(dataset) == {"resized_image": 6}
    assert check_on_their_discs(objects_of(dataset, {}))


def test_rocal_keeps_points_on_their_pixels(kites, monkeypatch):
    rocal_stand_in.install(monkeypatch)
    whole = check_on_their_discs(objects_of(kites, EVERYTHING, loader=RocalLoaders))
    assert whole
    assert all(map(is_left_on_the_left, whole))


@pytest.mark.parametrize("case", ["hflip", "everything", "torchvision's flips", "a flip by hand"])
def test_nothing_is_mirrored_where_the_pairs_are_unknown(kites, case):
    index = with_flips(kites.splits["train"], None)
    assert all(
        map(is_left_on_the_left, check_on_their_discs(objects_of(kites, CASES[case], index)))
    )


def test_all_four_turns_remain_where_the_pairs_are_unknown(kites):
    index = with_flips(kites.splits["train"].select_images(np.array([0])), None)
    index = index.select_objects(np.array([True, False]))
    objects = objects_of(kites, {"hflip": 0.5, "vflip": 0.5, "rot90": 0.5}, index, 20)
    assert len({tuple(points[0] > points[3]) for _, points, _ in objects}) == 4


def test_the_run_says_that_nothing_is_mirrored(kites):
    dataset = load(kites.settings.root, ("train",), "keypoints")
    index = dataset.splits["train"] = with_flips(dataset.splits["train"], None)
    match_to_model(dataset, KEYPOINTS, index.classes, 100)
    assert kinds(dataset)["unknown_pairs"] == len(NAMES)


def test_a_crop_unlabels_the_points_outside_it_and_no_others(tmp_path):
    def edit(content):
        first = content["annotations"][0]
        first["bbox"] = [20, 20, 30, 30]
        first["keypoints"] = [30, 30, 2, 15, 30, 1, 0, 0, 0, 45, 45, 2]  # one is outside its box

    index = load(write_kites(tmp_path, edit=edit), ("train",), "keypoints").splits["train"]
    placement = Placement((96, 128), (96, 128), (40, 50), (0, 10), hflip=True)
    kite = placement.objects(index, 0, KEYPOINTS.fields(index), {})[0]
    assert kite.box.tolist() == [10, 20, 40, 40]
    expected = [[2 / 3, 0.5, 2], [0, 0, 0], [7 / 6, 0.5, 1], [0, 0, 0]]
    np.testing.assert_allclose(kite.fields["keypoints"], expected)


def test_torchvisions_flips_are_exact_and_move_flags_with_their_points():
    def flipped(transform):
        target = {
            "boxes": tv_tensors.BoundingBoxes(
                [[2.0, 2, 9, 8]], format="XYXY", canvas_size=(10, 20)
            ),
            "keypoints": torch.tensor([[[3.5, 4, 2], [8, 6.25, 1]]]),
        }
        image = tv_tensors.Image(torch.zeros(3, 10, 20, dtype=torch.uint8))
        adapted = WithKeypoints(transform, Skeleton(("left", "right"), (1, 0)))
        return adapted(image, target)[1]["keypoints"][0].tolist()

    across, down = v2.RandomHorizontalFlip(1), v2.RandomVerticalFlip(1)
    assert flipped(across) == [[12, 6.25, 1], [16.5, 4, 2]]
    assert flipped(v2.Compose([across, down])) == [[16.5, 6, 2], [12, 3.75, 1]]


def takes_some_points(image, target):
    return image, target | {"keypoints": target["keypoints"][:, [0, 2, 1, 3]]}


@pytest.mark.parametrize(
    ("transform", "cause"),
    [
        (own(flip_by_hand) | {"moves_points": False}, "the boxes, and not target"),
        (step("Compose", transforms=[step("SanitizeKeyPoints")]), "is not needed"),
        (own(takes_some_points), r"keypoints of \[2, 8, 2\] into \[2, 4, 2\]"),
    ],
)
def test_a_transform_that_loses_track_of_the_points_is_refused(kites, transform, cause):
    images, augment = (
        ImageSource(kites.splits["train"]),
        replace(NO_AUGMENTATION, transforms=(transform,)),
    )
    batches = KEYPOINTS.batches(images, kites.settings.preprocessing, augment, False)
    with pytest.raises(UserError, match=rf"augment.transforms\[0\].*{cause}"):
        batches[BatchPlan([0], (96, 128), [0])]
