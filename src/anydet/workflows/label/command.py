"""`anydet label`: masks from boxes, or the photos to label first."""

from importlib import import_module

from anydet.base.settings import parse_settings
from anydet.results import LabelResult
from anydet.workflows.invocation import Invocation
from anydet.workflows.label.settings import LabelJob
from anydet_runtime.errors import UserError

_OWN_KEYS = {
    "masks": ("weights", "labels_as", "max_pictures"),
    "selection": ("source", "count", "checkpoint"),
}


def label(invocation: Invocation) -> LabelResult:
    """Run the function `make` of the module that the key `make` names."""
    job = parse_settings(LabelJob, invocation.config)
    if not job.make:
        raise UserError(
            "label needs make=masks data.root=FOLDER, to give each box a mask, or make=selection "
            "source=FOLDER count=N, to choose the photos to label first."
        )
    for make, keys in _OWN_KEYS.items():
        given = [key for key in keys if getattr(job, key) != getattr(LabelJob, key)]
        if given and make != job.make:
            raise UserError(
                f"{given[0]}= is a key of make={make}. Drop it: make={job.make} takes "
                f"{', '.join(_OWN_KEYS[job.make])} and the data.* keys."
            )
    return import_module(f"{__package__}.{job.make}").make(job, invocation)
