"""The doctor's comparison of rocAL with our own loader."""

from itertools import islice

import numpy as np

from anydet.data.images import read_image
from anydet.data.settings import DataSettings, SyntheticSettings
from anydet.data.synthetic import synthetic_index
from anydet.hardware.rocal import RocalImages

LIMIT = 4.0  # grey levels; decoders and filters differ by one or two


def rocal_difference(gpu: int | None) -> float:
    """The largest mean difference of an image, over two shards. Infinite if one is never seen."""
    settings = DataSettings(min_size=960, synthetic=SyntheticSettings(train_images=8))
    index, differences = synthetic_index(settings, "train", classify=False), dict[int, float]()
    for rank in (0, 1):
        for batch in islice(RocalImages(index, 400, 2, gpu=gpu, rank=rank, ranks=2), 3):
            for row, image in batch:
                own = np.asarray(read_image(index, row).resize(image.size), float)
                differences[row] = max(differences.get(row, 0), abs(own - np.asarray(image)).mean())
    return max(differences.values()) if len(differences) == len(index) else np.inf
