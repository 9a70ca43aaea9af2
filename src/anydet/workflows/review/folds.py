"""Out-of-fold predictions: each training image is predicted by a model that has not seen it."""

from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from anydet.base.version import __version__
from anydet.config.schema import TrainJob
from anydet.console.display import Display
from anydet.datasets.dataset import Dataset
from anydet.datasets.findings import Findings
from anydet.datasets.splits.splitting import choose_held_out
from anydet.hardware.distributed.ranks import Ranks
from anydet.hardware.selection import Hardware
from anydet.storage.atomic import replacing
from anydet.storage.cache import short_hash
from anydet.training.callbacks.monitor import LossMonitor
from anydet.training.callbacks.progress import TrainingProgress
from anydet.workflows.review.recipes import cached_weights_only
from anydet.workflows.train.plan import plan_for
from anydet.workflows.train.run import build
from anydet_runtime.errors import UserError


def split_into_folds(dataset: Dataset, count: int) -> list[np.ndarray]:
    """The rows of each fold. Copies of a photo, and a video's frames, stay in one."""
    images, folds = dataset.kinship("train"), []
    if len(images.index) < 2 * count:
        raise UserError(
            f"folds={count} needs {2 * count} images, and there are {len(images.index)}."
        )
    left = np.arange(len(images.index))
    for parts in range(count, 1, -1):
        if len(left) > 1:
            rest = replace(images, index=images.index.select_images(left))
            held = choose_held_out(rest, 1 / parts, parts, Findings("train"))
            folds.append(left[held])
            left = left[~held]
    return [*folds, left]


@dataclass(frozen=True)
class Folds:
    """The trainings of `review folds=`. Each one's predictions are kept in `store` as it ends."""

    job: TrainJob
    dataset: Dataset
    parts: list[np.ndarray]  # the rows of each fold
    trusted: bool
    store: Path

    def _file(self, held: np.ndarray) -> Path:
        """Its name changes with whatever decides the predictions, apart from the device."""
        recipe = asdict(replace(self.job, data=self.dataset.settings))
        labels = self.dataset.splits["train"].fingerprint()
        return self.store / short_hash(__version__, recipe, labels, held.tolist())

    def _finished(self, held: np.ndarray) -> dict[int, Any] | None:
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.msgpack.decode(self._file(held).read_bytes(), type=dict[int, Any])
        return None

    def _train(self, held: np.ndarray, hardware: Hardware, display: Display) -> dict[int, Any]:
        """Train without the rows `held`, and return an evaluator's outputs for them."""
        index = self.dataset.splits["train"]
        others = np.setdiff1d(np.arange(len(index)), held)
        splits = {"train": index.select_images(others), "val": index.select_images(held)}
        fold = replace(self.dataset, splits=splits)
        with cached_weights_only(self.trusted):
            run = build(plan_for(self.job, fold, hardware, Ranks()))
        losses = LossMonitor(run.module, splits["train"], self.job.trainer.log_every_n_steps)
        run.fit([losses, TrainingProgress(display, losses, shown=True)])
        return {int(held[row]): output for row, output in run.module.evaluator.outputs.items()}

    def predict(self, hardware: Hardware, display: Display) -> dict[int, Any]:
        """An evaluator's outputs for every training image, from the fold that has not seen it."""
        outputs: dict[int, Any] = {}
        for number, held in enumerate(self.parts, 1):
            title = f"Fold {number} of {len(self.parts)}"
            if own := self._finished(held):
                display.say(f"{title}: finished earlier")
            else:
                display.say(f"{title}: training without {len(held):,} of the images")
                own = self._train(held, hardware, display)
                self.store.mkdir(parents=True, exist_ok=True)
                with replacing(self._file(held)) as file:
                    file.write(msgspec.msgpack.encode(own))
            outputs |= own
        return outputs

    def forget(self) -> None:
        """Remove the kept predictions, once they have served."""
        for held in self.parts:
            self._file(held).unlink(missing_ok=True)
