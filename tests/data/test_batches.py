import math
import pickle
from itertools import chain

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support.datasets import coco_content, write_json

from anydet.batches.loading.batches import ClassificationBatches, DetectionBatches
from anydet.batches.loading.image_cache import ImageSource
from anydet.batches.loading.plans import (
    PADDING_ROW,
    BatchPlan,
    TrainingPlans,
    batches_per_epoch,
    evaluation_plans,
)
from anydet.batches.transforms.placement import fitted_size, random_placement
from anydet.datasets.builder import IndexBuilder
from anydet.datasets.dataset import load_dataset
from anydet.datasets.findings import Findings
from anydet.datasets.images import as_pixels
from anydet.datasets.settings import (
    NO_AUGMENTATION,
    AugmentSettings,
    DataSettings,
    SyntheticSettings,
)
from anydet.datasets.sources.synthetic import synthetic_index
from anydet.tasks import MASKS
from anydet_runtime.inputs.photos import decode
from anydet_runtime.outputs.run_lengths import compress, encode_window
from anydet_runtime.predict.fitting import classifier_inputs
from anydet_runtime.preprocessing import Preprocessing, canvas_for, resized

sides = st.integers(1, 6000)


def index_of_sizes(sizes):
    builder = IndexBuilder(Findings("train"))
    for n, size in enumerate(sizes):
        builder.add_image(n, str(n), *size)
    return builder.build()


@given(sides, sides, st.integers(32, 900), st.integers(32, 1500), st.sampled_from([0.8, 1.0, 1.3]))
def test_every_image_fits_its_canvas(height, width, min_size, max_size, scale):
    rules = Preprocessing(min_size, max_size)
    size, canvas = (rule((height, width), rules, scale) for rule in (resized, canvas_for))
    assert max(size) <= max_size and min(size) <= min_size * scale + 1e-3
    assert all(side % 32 == 0 and side >= own for side, own in zip(canvas, size, strict=True))


def test_there_are_few_canvases():
    sizes = np.random.default_rng(0).integers(50, 2000, (3000, 2)).tolist()
    assert len({canvas_for(size, Preprocessing()) for size in sizes}) <= 11
    assert canvas_for((480, 640), Preprocessing()) == (800, 1088)


@given(st.integers(1, 40), st.integers(1, 3), st.integers(1, 3))
def test_plans_cover_every_image_on_any_number_of_ranks(count, batch_size, ranks):
    index, rules = index_of_sizes([(48, 64), (64, 48), (50, 50)] * 14), Preprocessing(64)
    index = index.select_images(np.arange(count))
    length = batches_per_epoch(index, rules, batch_size * ranks)
    assert 0 <= length - math.ceil(count / (batch_size * ranks)) <= 1

    def plans(size, *rank, first=0):
        batches = range(first, 2 * length)
        return list(
            TrainingPlans(
                index, rules, AugmentSettings(scales=(0.5, 1.0)), size, 3, batches, length, *rank
            )
        )

    whole = plans(batch_size * ranks)
    for epoch in (whole[:length], whole[length:]):
        assert set(chain.from_iterable(plan.rows for plan in epoch)) == set(range(count))
    shares = [plans(batch_size, rank, ranks) for rank in range(ranks)]
    for plan, *parts in zip(whole, *shares, strict=True):
        assert plan.rows == [row for part in parts for row in part.rows]
        assert plan.seeds == [seed for part in parts for seed in part.seeds]
        assert {part.canvas for part in parts} == {plan.canvas}
    assert plans(batch_size * ranks, first=1) == whole[1:]

    shares = [
        evaluation_plans(index, rules, batch_size, True, rank, ranks) for rank in range(ranks)
    ]
    rows = [row for plan in chain(*shares) for row in plan.rows if row != PADDING_ROW]
    assert sorted(rows) == list(range(count))
    assert len({len(share) for share in shares}) == 1
    assert {len(plan.rows) for plan in chain(*shares)} == {batch_size}


def test_a_training_batch_keeps_to_one_aspect_ratio():
    index = index_of_sizes([(48, 64), (64, 48)] * 8)
    plans = TrainingPlans(index, Preprocessing(96), NO_AUGMENTATION, 4, 0, range(4), 4)
    assert sorted(plan.canvas for plan in plans) == [(96, 128)] * 2 + [(128, 96)] * 2


@given(st.integers(0, 12), st.integers(0, 12), st.integers(1, 3), st.integers(1, 8))
def test_leftover_batches_keep_one_orientation(wide, tall, square, batch_size):
    sizes = (
        ([(48, 64), (36, 64)] * 6)[:wide] + ([(64, 48), (64, 36)] * 6)[:tall] + [(50, 50)] * square
    )
    index, rules = index_of_sizes(sizes), Preprocessing(96)
    length = batches_per_epoch(index, rules, batch_size)
    plans = list(TrainingPlans(index, rules, NO_AUGMENTATION, batch_size, 0, range(length), length))
    assert {row for plan in plans for row in plan.rows} == set(range(len(sizes)))
    for plan in plans:
        assert min(plan.canvas) == 96
        orientations = {np.sign(sizes[row][0] - sizes[row][1]) for row in plan.rows} - {0}
        assert len(orientations) < 2 or 2 * min(wide, tall) < batch_size


def test_a_rare_portrait_shrinks_onto_a_landscape_canvas_and_is_not_cropped():
    rng = np.random.default_rng(0)
    target = fitted_size((64, 48), Preprocessing(96), 1, (96, 128))
    placement = random_placement((64, 48), target, NO_AUGMENTATION, (96, 128), rng)
    assert placement.resized == placement.visible == (96, 72)


@pytest.fixture(scope="module")
def triangles(tmp_path_factory):
    """White triangles, labelled by a polygon and by run lengths."""
    root = tmp_path_factory.mktemp("triangles")
    content = coco_content(root, images=2)
    y, x = np.mgrid[:48, :64] + 0.5
    bitmap = (x > 10) & (y > 8) & ((x - 10) / 40 + (y - 8) / 30 < 1)
    shapes = [[[10, 8, 50, 8, 10, 38]], compress(encode_window(bitmap, 0, 0, (48, 64)), (48, 64))]
    content["annotations"] = []
    for image, shape in zip(content["images"], shapes, strict=True):
        Image.fromarray(bitmap).save(root / image["file_name"])
        content["annotations"] += [
            {"image_id": image["id"], "category_id": 7, "segmentation": shape}
        ]
    write_json(root / "instances.json", content)
    return load_dataset(DataSettings(root=str(root)), MASKS, ("train",)).splits["train"]


@given(st.integers(0, 10_000), st.sampled_from([None, (0.5, 3.0)]), st.sampled_from([0.8, 1.0]))
def test_boxes_and_masks_stay_on_their_objects(triangles, seed, jitter, scale):
    augment = AugmentSettings(0.5, 0.5, 0.2, (1.0,), scale_jitter=jitter)
    batches = DetectionBatches(
        ImageSource(triangles), Preprocessing(192), augment, MASKS.fields(triangles)
    )
    batch = batches[BatchPlan([0, 1], (192, 256), [seed, seed + 1], scale)]
    assert batch.images.dtype == torch.uint8
    assert batch.images.is_contiguous(memory_format=torch.channels_last)
    for n in range(2):
        white, drawn = batch.images[n, 0] > 115, torch.zeros(192, 256, dtype=torch.bool)
        if batch.targets.valid[n, 0]:
            x1, y1, x2, y2 = batch.targets.boxes[n, 0].round().int().tolist()
            assert y2 <= batch.sizes[n, 0] and x2 <= batch.sizes[n, 1]
            patch = batch.targets.masks[n, :1, None].float()
            drawn[y1:y2, x1:x2] = (
                torch.nn.functional.interpolate(patch, (y2 - y1, x2 - x1))[0, 0] > 127
            )
        # The source's pixel grid makes the outline ragged; a wrong flip would miss half of it.
        assert (white ^ drawn).sum() <= 0.1 * white.sum() + 150


def test_no_object_is_dropped_from_a_crowded_image():
    settings = DataSettings(min_size=640, synthetic=SyntheticSettings(3, 1, max_objects=1000))
    index = synthetic_index(settings, "train", classify=False)
    batches = DetectionBatches(
        ImageSource(index), settings.preprocessing, NO_AUGMENTATION, fixed_shapes=True
    )
    counts = np.diff(index.object_offsets).tolist()
    targets = [batches[BatchPlan([row], (640, 800), [0])].targets for row in range(3)]
    assert [int(target.valid.sum()) for target in targets] == counts and max(counts) > 300
    assert len({target.valid.shape for target in targets}) == 1


@pytest.mark.parametrize("resize", ["pad", "crop"])
def test_classifier_batches_depend_on_their_seeds_alone(resize):
    settings = DataSettings(image_size=32, resize=resize)
    augment = AugmentSettings(0.5, 0.5, 0.3, trivial_augment=True, erasing=0.5, mixup=1, cutmix=1)
    batches = ClassificationBatches(
        ImageSource(synthetic_index(settings, "val", True)), settings, augment
    )
    plan, state = BatchPlan([0, 1, 2, 3], (32, 32), [5, 6, 7, 8]), torch.get_rng_state()
    batch = batches[plan]
    assert torch.equal(state, torch.get_rng_state())
    assert torch.equal(batch.images, pickle.loads(pickle.dumps(batches))[plan].images)
    assert not torch.equal(batch.images, batches[plan._replace(seeds=[1, 2, 3, 4])].images)
    torch.testing.assert_close(batch.targets.sum(1), torch.ones(4))
    assert batch.targets.amax(1).min() < 1


def test_without_flips_a_classifiers_images_are_never_mirrored():
    settings = DataSettings(image_size=32)
    batches = ClassificationBatches(
        ImageSource(synthetic_index(settings, "val", True)), settings, NO_AUGMENTATION
    )
    plan = BatchPlan([0] * 8, (32, 32))
    assert torch.equal(batches[plan._replace(seeds=list(range(8)))].images, batches[plan].images)


def test_padding_keeps_the_proportions():
    inputs = classifier_inputs([Image.new("RGB", (80, 20), "white")], Preprocessing(image_size=40))
    assert (inputs["images"][0, ..., 0] == 255).sum(0).tolist() == [10] * 40


@pytest.mark.parametrize("mode", ["L", "P", "LA", "RGBA", "CMYK", "I;16"])
def test_every_pixel_format_becomes_the_same_grey(mode):
    grey = Image.new("L", (5, 4), 128)
    image = (
        Image.fromarray(np.full((4, 5), 128 * 257, np.uint16))
        if mode == "I;16"
        else grey.convert(mode)
    )
    assert torch.equal(as_pixels(decode(image)), torch.full((3, 4, 5), 128, dtype=torch.uint8))
