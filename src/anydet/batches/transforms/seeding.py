"""Transforms that draw from global generators, made a function of an image's seed."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


@contextmanager
def torch_seeded(seed: int) -> Iterator[None]:
    """torchvision's transforms draw from the global generator, which must stay as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


@contextmanager
def all_seeded(seed: int) -> Iterator[None]:
    """A user's transform may draw from Python's and NumPy's generators too."""
    before = random.getstate(), np.random.get_state()
    own = int(np.random.SeedSequence([seed, 1]).generate_state(1)[0])  # not the colour jitter's
    try:
        with torch_seeded(own):
            random.seed(own)
            np.random.seed(own)
            yield
    finally:
        random.setstate(before[0])
        np.random.set_state(before[1])
