"""Which images form each batch.

A training plan is a function of the seed and its number alone, made for the global batch and then
cut by rank. So neither the worker count nor the device count changes what is trained on.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np
from torch.utils.data import Sampler

from anydet.batches.transforms.tiles import areas_in_tiles
from anydet.datasets.index import Index
from anydet.datasets.settings import AugmentSettings
from anydet_runtime.preprocessing import Preprocessing, canvas_for
from anydet_runtime.structures import Size

PADDING_ROW = -1

Progress = Callable[[int], float]


class BatchPlan(NamedTuple):
    """Everything that decides one batch, so that any worker makes the same one."""

    rows: list[int]  # a row of PADDING_ROW is a blank image that nothing counts
    canvas: Size
    seeds: list[int] | None = None  # per image; None in evaluation
    scale: float = 1.0
    mosaics: bool = True  # false near the run's end


def canvas_of_rows(index: Index, rows: Iterable[int], rules: Preprocessing, scale: float) -> Size:
    """The smallest canvas for the images of the more common orientation; the others shrink onto it.

    One that held both a portrait and a landscape image would be a square of the long side, with
    two thirds more pixels than any other batch has.
    """
    canvases = [_canvas(index, row, rules, scale) for row in rows]
    portrait = sum(h > w for h, w in canvases) > sum(h < w for h, w in canvases)
    fitting = [(h, w) for h, w in canvases if h == w or (h > w) == portrait]
    return max(h for h, _ in fitting), max(w for _, w in fitting)


def _canvas(index: Index, row: int, rules: Preprocessing, scale: float = 1.0) -> Size:
    if index.has_boxes:
        return canvas_for(index.size(row), rules, scale)
    return rules.image_size, rules.image_size


def _rows_by_canvas(index: Index, rules: Preprocessing) -> dict[Size, list[int]]:
    """From the widest canvas to the tallest."""
    groups = defaultdict(list)
    for row in range(len(index)):
        groups[_canvas(index, row, rules)].append(row)
    return dict(sorted(groups.items(), key=lambda group: (group[0][0] / group[0][1], group[0])))


def repeats_per_epoch(index: Index, rules: Preprocessing, rare_below: float) -> np.ndarray:
    """[N] how often an epoch has each image: once for each tile that its area holds.

    A class that is in a share f < `rare_below` of the images multiplies that by the square root of
    `rare_below` / f (repeat-factor sampling; Gupta et al., 2019).
    """
    repeats = np.ones(len(index))
    if rare_below:
        images, labels = np.unique(np.stack((index.image_of_object, index.labels)), axis=1)
        shares = np.bincount(labels)[labels] / len(index)
        np.maximum.at(repeats, images, np.sqrt(rare_below / shares))
    return (repeats * areas_in_tiles(index, rules)).round().astype(int)


def _orientations(
    index: Index, rules: Preprocessing, global_batch: int, rare_below: float
) -> list[list[np.ndarray]]:
    """The rows of each canvas, in one list for landscape images and one for portraits.

    Each list fills its last batch with repeats. So that no image is seen more than twice an epoch
    for that reason, an orientation that cannot fill half a batch stays with the other.
    """
    repeats, distinct = repeats_per_epoch(index, rules, rare_below), _rows_by_canvas(index, rules)
    by_canvas = {canvas: np.repeat(rows, repeats[rows]) for canvas, rows in distinct.items()}
    wide = [rows for (height, width), rows in by_canvas.items() if height < width]
    tall = [rows for (height, width), rows in by_canvas.items() if height > width]
    groups = list(by_canvas.values())
    if 2 * min(sum(map(len, wide)), sum(map(len, tall))) < global_batch:
        return [groups]
    return [groups[: -len(tall)], tall]  # squares fit on either, and go with the first


def batches_per_epoch(
    index: Index, rules: Preprocessing, global_batch: int, rare_below: float = 0.0
) -> int:
    """The number of batches that hold every image, each batch with one orientation."""
    orientations = _orientations(index, rules, global_batch, rare_below)
    images = (sum(map(len, groups)) for groups in orientations)
    return sum(math.ceil(count / global_batch) for count in images)


class TrainingPlans(Sampler[BatchPlan]):
    """The batches numbered `batches`, out of one stream that runs through epoch after epoch.

    An epoch holds every image, in full batches of one canvas and one scale. It is cut short after
    `epoch_length` batches. `progress` gives the fraction of the run that lies before a batch.
    """

    def __init__(
        self,
        index: Index,
        rules: Preprocessing,
        augment: AugmentSettings,
        batch_size: int,
        seed: int,
        batches: range,
        epoch_length: int,
        rank: int = 0,
        ranks: int = 1,
        progress: Progress | None = None,
    ) -> None:
        self.index, self.rules, self.augment, self.seed = index, rules, augment, seed
        self.batches, self.epoch_length, self.progress = batches, epoch_length, progress
        self.global_batch = batch_size * ranks
        self.share = slice(rank * batch_size, (rank + 1) * batch_size)
        self.orientations = _orientations(index, rules, self.global_batch, augment.repeat_rare)

    def __len__(self) -> int:
        return len(self.batches)

    def _batches(self, groups: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
        """Rows [batches, global batch]. What the groups leave over is mixed with its neighbours."""
        groups = [rng.permutation(rows) for rows in groups]
        cuts = [len(rows) - len(rows) % self.global_batch for rows in groups]
        whole = [rows[:cut] for rows, cut in zip(groups, cuts, strict=True)]
        rest = [rows[cut:] for rows, cut in zip(groups, cuts, strict=True)]
        order = np.concatenate(whole + rest)
        # The last batch repeats images, starting with those nearest in shape.
        filler = np.resize(np.concatenate(groups)[::-1], -len(order) % self.global_batch)
        return np.concatenate((order, filler)).reshape(-1, self.global_batch)

    def __iter__(self) -> Iterator[BatchPlan]:
        for epoch, numbers in groupby(self.batches, lambda number: number // self.epoch_length):
            rng = np.random.default_rng([self.seed, epoch])
            batches = [self._batches(groups, rng) for groups in self.orientations]
            rows = rng.permutation(np.concatenate(batches))
            seeds = rng.integers(2**32, size=rows.shape)
            scales = rng.choice(self.augment.scales, len(rows)).tolist()
            for number in numbers:
                n = number % self.epoch_length
                canvas = canvas_of_rows(self.index, rows[n], self.rules, scales[n])
                own_rows, own_seeds = rows[n, self.share].tolist(), seeds[n, self.share].tolist()
                mosaics = not self.progress or self.progress(number) < self.augment.mosaic_until
                yield BatchPlan(own_rows, canvas, own_seeds, scales[n], mosaics)


def _spread(count: int) -> np.ndarray:
    """An order of `count` things, any start of which samples them evenly: by the golden ratio."""
    return np.argsort(np.arange(count) * 0.6180339887498949 % 1)


def evaluation_plans(
    index: Index,
    rules: Preprocessing,
    batch_size: int,
    full_batches: bool = False,
    rank: int = 0,
    ranks: int = 1,
) -> list[BatchPlan]:
    """Every image exactly once over all ranks, each on its own canvas.

    The first batches are a fair sample of the shapes and the classes, for `limit_val_batches`.
    """
    placed = []
    for canvas, rows in _rows_by_canvas(index, rules).items():
        count, rows = len(rows), [rows[n] for n in _spread(len(rows))]
        rows += [PADDING_ROW] * (-count % batch_size if full_batches else 0)
        for n in range(0, count, batch_size):
            plan = BatchPlan(rows[n : n + batch_size], canvas)
            placed.append(((n + batch_size / 2) / count, plan))
    plans = [plan for _, plan in sorted(placed, key=lambda pair: pair[0])]
    # Ranks must take equal numbers of steps, or they wait for each other forever.
    blank = plans[-1]._replace(rows=[PADDING_ROW] * len(plans[-1].rows))
    return (plans + [blank] * (-len(plans) % ranks))[rank::ranks]
