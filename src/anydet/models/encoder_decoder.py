"""Detectors in two halves, so that the second can train on the first's cached outputs."""

import hashlib
from abc import abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor, nn

from anydet.models.base import Model
from anydet.structures import DetectionBatch

CACHE_BYTES = 2**30


class FeatureCache:
    """A frozen encoder's outputs on a CPU, by an image's pixels.

    Each image is encoded by itself, so a stored value is exactly what would be computed again,
    and no result depends on what the cache holds. Once full, it takes no more: training visits
    its images in cycles, so an entry that made room would be the next one needed.
    """

    def __init__(self, room: int = CACHE_BYTES) -> None:
        self.room = room  # in bytes
        self._kept: dict[tuple[object, ...], list[Tensor]] = {}

    def of(
        self, batch: DetectionBatch, encode: Callable[[DetectionBatch], list[Tensor]], mode: bool
    ) -> list[Tensor]:
        """What `encode` gives for a batch, each [B, ...]. Another `mode` may round otherwise."""
        outputs = []
        for n, image in enumerate(batch.images):
            pixels = hashlib.sha256(image.permute(1, 2, 0).contiguous().numpy().data).digest()
            key = pixels, image.shape, *batch.sizes[n].tolist(), mode
            if (features := self._kept.get(key)) is None:
                one = slice(n, n + 1)
                with torch.no_grad():
                    features = encode(
                        DetectionBatch(batch.images[one], batch.sizes[one], batch.rows[one])
                    )
                if (size := sum(each.nbytes for each in features)) <= self.room:
                    self._kept[key], self.room = features, self.room - size
            outputs.append(features)
        return [torch.cat(parts) for parts in zip(*outputs, strict=True)]


class EncoderDecoder(Model):
    """A detector whose decoder and heads see an image only through `encoded`.

    Attributes:
        feature_cache: training sets one for `finetune.train=decoder` on a CPU
    """

    feature_cache: FeatureCache | None = None

    @abstractmethod
    def encoder_parts(self) -> list[nn.Module]:
        """The modules that `encode` runs, the backbone among them."""

    @abstractmethod
    def encode(self, batch: DetectionBatch) -> list[Tensor]:
        """What the decoder takes of a batch's images, each [B, ...]."""

    def encoded(self, batch: DetectionBatch) -> list[Tensor]:
        """`encode`, through the cache if there is one."""
        if self.feature_cache is None:
            return self.encode(batch)
        return self.feature_cache.of(batch, self._encode_without_dropout, self.training)

    def _encode_without_dropout(self, batch: DetectionBatch) -> list[Tensor]:
        for part in self.encoder_parts():
            part.eval()
        return self.encode(batch)


def share_feature_cache(*models: Model) -> None:
    """Give one cache to copies of a model, such as its average, whose encoder trains no more."""
    cache = FeatureCache()
    for model in models:
        assert isinstance(model, EncoderDecoder)
        model.feature_cache = cache
