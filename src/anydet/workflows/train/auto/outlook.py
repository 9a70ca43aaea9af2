"""The box AP to expect at the end of a run, from either kind of start.

These are rough curves, fitted to a few small datasets that docs/auto.md names. They only have to
tell which start will end higher.
"""

import numpy as np

from anydet.datasets.index import Index
from anydet.workflows.train.borrowing import Probe

_USUAL_AP, _HALFWAY_OBJECTS, _USEFUL_EPOCHS = 0.75, 500, 40
_OF_RECALL, _HALFWAY_IMAGES, _EPOCHS_TO_ADAPT = 0.95, 15, 3


def from_imagenet(train: Index, epochs: float) -> float:
    """New heads start at 0, and rise with the objects of each class that they are shown."""
    shown = min(epochs, _USEFUL_EPOCHS) * np.unique(train.labels, return_counts=True)[1]
    return float(np.mean(_USUAL_AP * shown / (shown + _HALFWAY_OBJECTS)))


def from_published(probe: Probe, train: Index, epochs: float) -> float:
    """A trained detector soon learns to name and rank the boxes that it finds, but few new ones.

    So its AP rises towards its recall, as far as it has different images of each class.
    """
    _, labels = np.unique(np.stack((train.image_of_object, train.labels)), axis=1)
    images = min(epochs / _EPOCHS_TO_ADAPT, 1) * np.unique(labels, return_counts=True)[1]
    learnt = float(np.mean(images / (images + _HALFWAY_IMAGES)))
    return probe.ap + learnt * max(_OF_RECALL * probe.recall - probe.ap, 0)
