"""Lightning's training loops, following a `Timeline`.

A run is one stream of batches, so that loader workers outlive the short epochs of a small dataset.
These loops cut that stream into Lightning's epochs, and can start at any step of it. They use
Lightning's private classes, which is why its minor version is pinned.
"""

from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.loops import _FitLoop, _TrainingEpochLoop
from lightning.pytorch.loops.fit_loop import RestartStage

from anydet.training.timeline import Timeline


class _EpochLoop(_TrainingEpochLoop):
    """The loop over one epoch's part of the stream. The timeline says when it validates."""

    def __init__(self, trainer: Trainer, timeline: Timeline, validated_step: int) -> None:
        super().__init__(trainer, trainer.min_steps, timeline.steps)
        self.timeline, self.validated_step = timeline, validated_step

    @property
    def owes_validation(self) -> bool:
        """Whether the last step is to be validated, and has not been."""
        trainer, step = self.trainer, self.global_step
        stops = trainer.should_stop and trainer.fit_loop._can_stop_early
        due = stops or self.timeline.validates_at(step) or self.validated_step < 0
        return trainer.enable_validation and due and self.validated_step < step

    def _should_check_val_fx(self, data_fetcher: Any) -> bool:
        return self.owes_validation

    def on_advance_end(self, data_fetcher: Any) -> None:
        validates = self.owes_validation
        super().on_advance_end(data_fetcher)
        if validates:
            self.validated_step = self.global_step

    def catch_up(self, data_fetcher: Any) -> None:
        """Run an owed validation, as it would have run straight after its step."""
        if self.owes_validation:
            self._batches_that_stepped -= 1
            self.on_advance_end(data_fetcher)

    def on_run_start(self, data_fetcher: Any) -> None:
        """Go on with the stream, where Lightning would start the loader anew."""
        steps_done = self.global_step - self.timeline.first_step_of(self.trainer.current_epoch)
        done, length = steps_done * self.timeline.accumulation, self.trainer.num_training_batches
        self.batch_progress.current.increment_by(done)
        self.batch_progress.is_last_batch = data_fetcher.done = done == length
        data_fetcher.fetched, data_fetcher.length = done, length
        data_fetcher._start_profiler = self._on_before_fetch
        data_fetcher._stop_profiler = self._on_after_fetch
        self.catch_up(data_fetcher)

    def _broadcast_sigterm_tensor(self) -> None:
        """`LastCheckpoint` handles signals, without making each step wait for the device."""


class TimelineLoop(_FitLoop):
    """A fit loop that starts after `step` steps, of which `validated_step` was validated last.

    Its loader yields the batches from there to the run's end. With a `validated_step` of -1, it
    first validates the starting weights.
    """

    epoch_loop: _EpochLoop

    def __init__(
        self, trainer: Trainer, timeline: Timeline, step: int, validated_step: int
    ) -> None:
        super().__init__(trainer, trainer.min_epochs, timeline.epoch_of(timeline.steps - 1) + 1)
        self.timeline = timeline
        self.epoch_loop = loop = _EpochLoop(trainer, timeline, validated_step)
        loop.automatic_optimization.optim_progress.optimizer.step.total.increment_by(step)
        loop.batch_progress.total.increment_by(step * timeline.accumulation)
        loop._batches_that_stepped = step
        # An epoch ends after the validation of its last step.
        owed = trainer.limit_val_batches and timeline.validates_at(step) and validated_step < step
        self.epoch_progress.increment_by(timeline.epoch_of(step - 1 if owed else step))

    def follow_length(self) -> None:
        """Take on the timeline's length, after a refit."""
        self.epoch_loop.max_steps = self.timeline.steps
        self.max_epochs = self.timeline.epoch_of(self.timeline.steps - 1) + 1

    @property
    def done(self) -> bool:
        return super().done and not self.epoch_loop.owes_validation

    def _measure_epoch(self) -> None:
        epoch, first_step_of = self.trainer.current_epoch, self.timeline.first_step_of
        steps = first_step_of(epoch + 1) - first_step_of(epoch)
        self.max_batches = steps * self.timeline.accumulation

    def reset(self) -> None:
        super().reset()
        self._measure_epoch()
        if self.epoch_loop.global_step > self.timeline.first_step_of(self.trainer.current_epoch):
            self._restart_stage = RestartStage.RESTARTED_MID_EPOCH  # so it does not start twice
            self.epoch_progress.increment_ready()
            self.epoch_progress.increment_started()

    def on_advance_start(self) -> None:
        self._measure_epoch()
        super().on_advance_start()

    def on_advance_end(self) -> None:
        super().on_advance_end()
        self.epoch_loop.catch_up(self._data_fetcher)  # a callback may have stopped the run just now
