"""Class names that were typed for each object, and so come as `bolt`, `Bolt` and `bolt.`."""

import unicodedata
from collections import Counter, defaultdict

import numpy as np

from anydet.datasets.class_mapping import with_classes_mapped
from anydet.datasets.findings import Problem
from anydet.datasets.splits.loaded import Dataset

_SHORTEST_WORD = 3  # `a` and `A` are different classes when a model reads letters


def _word(name: str) -> str:
    word = unicodedata.normalize("NFKC", name).casefold().strip(" .\0")
    return word if len(word) >= _SHORTEST_WORD else name


def join_spellings(dataset: Dataset) -> None:
    """Give each class its commonest spelling, or that of the model that the data is for.

    Names that the model has, or that `data.class_map` or `data.classes` mentions, stay as they are.
    """
    settings, earlier = dataset.settings, dataset.earlier
    counts = Counter(dict.fromkeys(earlier.classes.names if earlier else (), 2**62))
    fixed = {*counts, *(settings.class_map or ()), *(settings.classes or ())}
    for index in dataset.splits.values():
        used = np.bincount(index.labels, minlength=len(index.classes)).tolist()
        counts.update(dict(zip(index.classes.names, used, strict=True)))
    spellings = defaultdict(list)
    for name in sorted(counts, key=lambda name: (name not in fixed, -counts[name], name)):
        spellings[_word(name)].append(name)
    for split, index in dataset.splits.items():
        usual = {name: spellings[_word(name)][0] for name in index.classes.names}
        renamed = {old: new for old, new in usual.items() if old != new and old not in fixed}
        if renamed and not index.has_own_ids:
            dataset.splits[split] = with_classes_mapped(index, renamed)
            examples = (f"{old} for {new}" for old, new in renamed.items())
            dataset.findings_of(split).note(Problem.SPELLINGS, *examples)
