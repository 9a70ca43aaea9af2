"""One class that was typed in several ways."""

from types import SimpleNamespace

from support.datasets import kinds, load, write_image
from support.readings import objects, write_text

from anydet.datasets.reading.spellings import join_spellings
from anydet_runtime.structures import LabelMap

WIDE = "".join(chr(ord(letter) + 0xFEE0) for letter in "bolt")
TYPED = {"train": ["bolt", "bolt", "Bolt", "a", "A"], "val": ["BOLT", "bolt.", WIDE]}


def names(root, **keys):
    for split, typed in TYPED.items():
        write_image(root / split / "p.png", boxes=[(len(split) ** 2, 4, 20, 20)])
        rows = [f"p.png;{name};1;2;9;9" for name in typed]
        write_text(root / f"{split}.csv", "\n".join(["file;class;xmin;ymin;xmax;ymax", *rows]))
    dataset = load(root, **keys)
    return dataset, [name for index in dataset.splits.values() for name, *_ in objects(index)]


def test_spellings_of_a_word_are_one_class(tmp_path):
    dataset, read = names(tmp_path)
    assert read == [*["bolt"] * 3, "a", "A", *["bolt"] * 3]
    assert kinds(dataset)["spellings"] == 4


def test_a_models_spelling_wins_and_the_class_map_keeps_names_apart(tmp_path):
    dataset, read = names(tmp_path, class_map={"bolt": "bolt", "Bolt": "Bolt"})
    assert read[:3] == ["bolt", "bolt", "Bolt"]
    dataset = names(tmp_path)[0]
    dataset.earlier = SimpleNamespace(classes=LabelMap(("BOLT",), (1,)))
    join_spellings(dataset)
    assert dataset.splits["val"].classes.names == ("BOLT",)
