"""Scoring an engine on a split, without Lightning."""

from collections.abc import Callable

from anydet.data.loaders import Loaders
from anydet.deploy.engine import Engine
from anydet.evaluation.coco_scores import Scores
from anydet.evaluation.evaluator import Evaluator


def score_engine(
    engine: Engine,
    evaluator: Evaluator,
    loaders: Loaders,
    progress: Callable[[int, int], None],
    limit: int | float | None = None,
) -> Scores:
    """`progress` gets the batches done and their total. `limit` is a count of them, or a share."""
    loader = loaders.evaluation(evaluator.index)
    total = len(loader)
    if limit:
        total = min(total, limit if isinstance(limit, int) else max(1, int(limit * total)))
    evaluator.outputs = {}
    for done, batch in zip(range(1, total + 1), loader, strict=False):
        evaluator.add(batch, engine(batch))
        progress(done, total)
    return evaluator.score()
