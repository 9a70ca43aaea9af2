"""A torch Dataset as a source of data: red and blue squares on noise."""

import torch
from torch import Tensor
from torch.utils.data import Dataset

import anydet


class Dots(Dataset):
    """Items are a uint8 image [3, 96, 96] and its targets, as in torchvision's detection."""

    classes = ("red", "blue")

    def __init__(self, first_seed: int, length: int) -> None:
        self.seeds = range(first_seed, first_seed + length)

    def __len__(self) -> int:
        return len(self.seeds)

    def __getitem__(self, item: int) -> tuple[Tensor, dict[str, Tensor]]:
        generator = torch.Generator().manual_seed(self.seeds[item])  # an item never changes
        image = torch.randint(80, (3, 96, 96), generator=generator, dtype=torch.uint8)
        corners = torch.randint(20, (2, 2), generator=generator) + torch.tensor([[0], [48]])
        sides = torch.randint(12, 28, (2, 1), generator=generator)
        boxes = torch.cat((corners, corners + sides), 1)
        labels = torch.randint(2, (2,), generator=generator)
        for (x1, y1, x2, y2), label in zip(boxes, labels, strict=True):
            image[2 * label, y1:y2, x1:x2] = 255
        return image, {"boxes": boxes, "labels": labels}


@anydet.register_dataset("dots")
def open_split(root: str | None, split: str, images: int = 200) -> Dots | None:
    """A split, or None if there is none. `images` is the key `data.options.images`."""
    if split == "test":
        return None
    return Dots(0, images) if split == "train" else Dots(images, images // 5)
