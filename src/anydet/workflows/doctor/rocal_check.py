"""The doctor's comparison of rocAL with our own loader."""

from dataclasses import replace

from anydet.batches.loading.loaders import Loaders
from anydet.batches.loading.rocal.loader import RocalLoaders
from anydet.datasets.settings import NO_AUGMENTATION, DataSettings, SyntheticSettings
from anydet.datasets.sources.synthetic import synthetic_index
from anydet.tasks import BOXES

LIMIT = 4.0  # grey levels; decoders and filters differ by one or two


def rocal_difference(gpu: int | None) -> float:
    """The largest mean difference of an image between the two loaders' training batches."""
    drawn = DataSettings(min_size=960, synthetic=SyntheticSettings(train_images=6))
    index = synthetic_index(drawn, "train", classify=False)
    # rocAL gets files past its default limit of 1,000 pixels, and shrinks them to about half.
    settings = replace(drawn, min_size=512, batch_size=2, num_workers=0)
    ours, theirs = (
        loaders.training(index, NO_AUGMENTATION, 0, range(3), 3)
        for loaders in (Loaders(settings, BOXES), RocalLoaders(settings, BOXES, gpu=gpu))
    )
    return max(
        float((own.images.float() - other.images).abs().mean((1, 2, 3)).max())
        for own, other in zip(ours, theirs, strict=True)
    )
