"""Why an image's count cannot be relied on."""

from dataclasses import replace

from ..engines.engine import Engine, ExportEngine
from ..preprocessing import resized
from ..structures import Size

_FAR_MORE = 2, 10  # the factor and the number of objects that make an image unlike any validated


def out_of_room(engine: Engine, limit_is_given: bool) -> str:
    """For an image that fills the model's limits."""
    limit = f"max_detections={engine.description.max_detections}"
    if limit_is_given:
        return f"it may hold more objects than {limit} lets through"
    return f"it fills the model's limits even in parts; raise {limit}"


def unlike_validation(engine: Engine, size: Size, objects: int) -> str | None:
    """For an image that the model sees otherwise than those which chose its thresholds."""
    own = engine.description
    rules = own.preprocessing
    if isinstance(engine, ExportEngine) and not (rules.tile or own.trained_on_canvas):
        share = max(resized(size, rules)) / max(resized(size, replace(rules, canvas=None)))
        if share < 0.99:
            return (
                f"it was shrunk to {share:.0%} of the checkpoint's scale to fit the export's "
                "canvas; export again without data.canvas"
            )
    if own.counting and own.thresholds:
        most = own.counting.most_objects
        if objects > max(_FAR_MORE[0] * most, most + _FAR_MORE[1]):
            return (
                f"it is far more crowded than the validation images, which had up to {most:,} "
                "objects and chose the thresholds"
            )
    return None
