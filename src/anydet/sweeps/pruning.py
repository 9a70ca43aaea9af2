"""Stopping a trial that one of Optuna's pruners gives up on.

Hydra's sweeper shows a trial nothing of its study. So each trial records its scores in the ledger,
and replays the sweep so far into a study of its own. That serves grids as well as searches.
"""

from functools import partial
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer

from anydet.base.extras import require
from anydet.base.instantiation import instantiate
from anydet.sweeps.ledger import Trial, opened_ledger
from anydet_runtime.errors import UserError


class Pruning(Callback):
    """Asks the config's `pruner` after each validation of the trial `key`."""

    def __init__(self, pruner: dict[str, Any], sweep: Path, key: str) -> None:
        require("sweep", "pruner", "optuna")
        self.pruner, self.sweep, self.key = instantiate(pruner, "pruner"), sweep, key
        if not hasattr(self.pruner, "prune"):
            raise UserError("pruner is not one of Optuna's. Use pruner=median, or a _target_.")

    def _gives_up(self, own: Trial, others: list[Trial]) -> bool:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        study = optuna.create_study(study_name="sweep", direction="maximize", pruner=self.pruner)
        verdict = False
        for trial in (*others, own):
            replayed = study.ask()
            for step, score in sorted((int(step), score) for step, score in trial.history.items()):
                replayed.report(score, step)
                verdict = replayed.should_prune()  # some pruners keep notes as they are asked
            if trial.pruned:
                study.tell(replayed, state=optuna.trial.TrialState.PRUNED)
            elif trial.status == "finished":
                study.tell(replayed, trial.score or 0.0)
        return bool(verdict)

    def _report(self, step: int, score: float, is_last: bool) -> bool:
        with opened_ledger(self.sweep) as ledger:
            own = ledger.trials[self.key]
            own.history[str(step)] = score
            others = [t for t in ledger.trials.values() if t is not own and t.history]
            own.pruned = not is_last and self._gives_up(own, others)
        return own.pruned

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        if pl_module.scores_count and trainer.global_step:  # a start says little of its trial
            step = trainer.global_step
            report = partial(self._report, step, pl_module.score, step == trainer.max_steps)
            trainer.should_stop |= pl_module.ranks.on_rank_zero(report)
