"""The published detectors that `experiment=auto` may start from, and which of them can be had."""

import threading
import time
from concurrent.futures import Future

from anydet.models.registry import model_class
from anydet.weights.published import PUBLISHED, Published
from anydet.workflows.train.auto.situation import SMALLEST, Situation
from anydet_runtime.errors import UserError

_SECONDS_TO_ANSWER = 5.0  # for all hosts together
# Whoever gives one of these keys or sections has a model in mind.
_MODELS_OWN = {"model", "optimizer", "finetune", "capture", "ipex", "fixed_shapes", "data.max_size"}
_ANY_MODELS = {"model.score_threshold", "model.max_detections"}


def candidates_for(situation: Situation) -> list[Published]:
    """The cheapest first. There are none if the user's keys leave the model no longer open."""
    start = situation.start
    given = set(start.given_keys()) - _ANY_MODELS
    is_decided = _MODELS_OWN & {part for key in given for part in (key, key.partition(".")[0])}
    if is_decided or start.is_given(*_MODELS_OWN) or start["data.format"] == "synthetic":
        return []
    task = situation.choices_for(SMALLEST).job().task.name
    able = (x for x in PUBLISHED if x.cost and model_class(x.architecture).task == task)
    return sorted(able, key=lambda each: each.cost)


class Availability:
    """Asks for all candidates at once, in the background, so that a dead network costs little."""

    def __init__(self, candidates: list[Published]) -> None:
        self._deadline = time.monotonic() + _SECONDS_TO_ANSWER
        self._answers = {each: Future[None]() for each in candidates}
        for each in candidates:  # an executor's threads would hold up the process's exit
            threading.Thread(target=self._ask, args=(each,), daemon=True).start()

    def _ask(self, candidate: Published) -> None:
        try:
            candidate.check_available()
            self._answers[candidate].set_result(None)
        except Exception as error:
            self._answers[candidate].set_exception(error)

    def check(self, candidate: Published) -> None:
        """Raise UserError unless the candidate is cached, or its host has offered it in time."""
        try:
            self._answers[candidate].result(max(self._deadline - time.monotonic(), 0))
        except TimeoutError:
            raise UserError(f"its host has not answered in {_SECONDS_TO_ANSWER:g} s.") from None
