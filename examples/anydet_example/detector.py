"""A small anchor-free detector: each cell of one feature map predicts a class and a box."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import generalized_box_iou_loss, sigmoid_focal_loss

import anydet

STRIDE = 8


@dataclass(frozen=True)
class CentersSettings(anydet.DetectorSettings):
    """The keys of `model=centers`, besides `score_threshold` and `max_detections`."""

    width: int = anydet.positive(32)  # channels
    nms_iou: float = anydet.fraction(0.5)


def _block(inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation, bias=False)
    return nn.Sequential(convolution, nn.GroupNorm(1, outputs), nn.ReLU())


@anydet.register_model("centers")
class Centers(anydet.Model):
    """Cells near an object's centre learn its class, and their distances to its four sides."""

    task = "boxes"
    settings_class = CentersSettings
    settings: CentersSettings

    def __init__(self, settings: CentersSettings, context: anydet.ModelContext) -> None:
        super().__init__(settings, context)
        width = settings.width
        self.body = nn.Sequential(
            _block(3, width, stride=2),
            _block(width, width, stride=2),
            _block(width, width, stride=2),
            _block(width, width, dilation=2),
        )
        self.classes = nn.Conv2d(width, context.classes, 3, padding=1)
        self.sides = nn.Conv2d(width, 4, 3, padding=1)
        nn.init.constant_(self.classes.bias, -4.0)  # most cells are background

    def _cells(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """uint8 [B, 3, H, W] -> the centres [N, 2], logits [B, N, K] and boxes [B, N, 4]."""
        features = self.body(images / 127.5 - 1)
        ys, xs = (torch.arange(side, device=images.device) for side in features.shape[2:])
        grid = torch.stack(torch.meshgrid(xs, ys, indexing="xy"), -1)
        centres = STRIDE * (grid.flatten(0, 1) + 0.5)
        # Under bf16 the layers give 16 bits, which are too coarse for coordinates.
        logits = self.classes(features).float().flatten(2).transpose(1, 2)
        sides = STRIDE * functional.softplus(self.sides(features).float())
        near, far = sides.flatten(2).transpose(1, 2).split(2, -1)
        return centres, logits, torch.cat((centres - near, centres + far), -1)

    def forward(self, batch: anydet.DetectionBatch) -> dict[str, Tensor]:
        """The losses. Objects are padded to G slots an image, and `valid` marks the real ones."""
        targets = batch.targets
        centres, logits, boxes = self._cells(batch.images)

        middles = (targets.boxes[..., :2] + targets.boxes[..., 2:]) / 2  # [B, G, 2]
        distances = (centres[None, :, None] - middles[:, None]).abs().amax(-1)  # [B, N, G]
        distance, nearest = distances.masked_fill(~targets.valid[:, None], torch.inf).min(-1)
        positive = distance < STRIDE  # [B, N]

        classes = functional.one_hot(targets.labels.gather(1, nearest), logits.shape[-1])
        wanted = targets.boxes.gather(1, nearest[..., None].expand(-1, -1, 4))
        count = anydet.global_count(positive)  # over all ranks
        return {
            "class": sigmoid_focal_loss(logits, classes.float() * positive[..., None]).sum()
            / count,
            "box": (generalized_box_iou_loss(boxes, wanted) * positive).sum() / count,
        }

    @torch.no_grad()
    def predict(self, batch: anydet.DetectionBatch) -> anydet.Detections:
        """The best boxes after NMS, in `max_detections` slots an image."""
        settings = self.settings
        _, logits, boxes = self._cells(batch.images)
        scores, labels = logits.sigmoid().max(-1)
        boxes = boxes.clamp(min=0).minimum(batch.sizes.flip(1).repeat(1, 2)[:, None].float())
        candidates = anydet.Detections(boxes, scores, labels, scores > settings.score_threshold)
        return anydet.best_detections(
            candidates, settings.nms_iou, settings.max_detections, self.fixed_shapes
        )

    def stages(self) -> list[list[nn.Parameter]]:
        """What `finetune.train` can freeze, from the input on."""
        return [list(block.parameters()) for block in self.body]

    def class_layers(self) -> dict[str, anydet.ClassRows]:
        """With this, `model.weights=` keeps the rows of the classes whose names match."""
        return {"classes": anydet.ClassRows()}
