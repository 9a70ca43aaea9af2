"""torchvision's detectors with random weights that are lively enough to detect things."""

import torch
from torch import nn
from torchvision.models import detection, resnet50
from torchvision.models.detection.backbone_utils import _resnet_fpn_extractor
from torchvision.ops import FrozenBatchNorm2d
from torchvision.ops.feature_pyramid_network import LastLevelP6P7

from support.batches import SKELETON, detection_batch

# Fewer RoIs than the defaults, for speed: as torchvision's arguments, and as our keys.
_RCNN_LIMITS = {
    "rpn_pre_nms_top_n_train": ("rpn.train_candidates", 200),
    "rpn_post_nms_top_n_train": ("rpn.train_proposals", 150),
    "rpn_pre_nms_top_n_test": ("rpn.test_candidates", 100),
    "rpn_post_nms_top_n_test": ("rpn.test_proposals", 25),
    "box_batch_size_per_image": ("box_head.samples", 24),
    "box_detections_per_img": ("max_detections", 12),
}


def oracle_overrides(name):
    limits = _RCNN_LIMITS.values() if "rcnn" in name else ()
    return [f"model.{key}={value}" for key, value in limits]


def image_list(batch):
    return [image[:, :h, :w] / 255 for image, (h, w) in zip(batch.images, batch.sizes, strict=True)]


def _build(name, rows, points):
    limits = {key: value for key, (_, value) in _RCNN_LIMITS.items()}
    arguments = {
        "num_classes": rows,
        "min_size": 128,
        **(limits if "rcnn" in name else {"detections_per_img": 100}),
    }
    if name.endswith("v2"):
        builder = getattr(detection, name.replace("_v2", "_resnet50_fpn_v2"))
        return builder(weights=None, weights_backbone=None, **arguments)
    # What the v1 builders make when they load weights.
    resnet = resnet50(norm_layer=FrozenBatchNorm2d)
    if name == "keypointrcnn":
        backbone = _resnet_fpn_extractor(resnet, 5)
        return detection.KeypointRCNN(backbone, num_keypoints=len(points), **arguments)
    if "rcnn" in name:
        kind = detection.MaskRCNN if name == "maskrcnn" else detection.FasterRCNN
        return kind(_resnet_fpn_extractor(resnet, 5), **arguments)
    backbone = _resnet_fpn_extractor(resnet, 5, [2, 3, 4], LastLevelP6P7(256, 256))
    return detection.RetinaNet(backbone, **arguments)


@torch.no_grad()
def lively_oracle(name, classes, points=SKELETON):
    torch.manual_seed(0)
    model = _build(name, classes + 1, points).eval()
    spreads = {}
    for path, module in model.named_modules():
        if isinstance(module, nn.BatchNorm2d | FrozenBatchNorm2d | nn.GroupNorm):
            module.weight.uniform_(0.5, 1.5).mul_(0.2 if path.endswith("bn3") else 1)
            module.bias.normal_(std=0.1)
            if hasattr(module, "running_var"):
                module.running_var.uniform_(0.5, 1.5)
                module.running_mean.normal_(std=0.1)
        elif isinstance(module, nn.Conv2d | nn.ConvTranspose2d | nn.Linear):
            spreads[module] = 0.3 if "bbox" in path else 1.0
            if module.bias is not None:
                module.bias.add_(torch.randn_like(module.bias) * 0.1)
    if "retinanet" in name:  # torchvision would report the row that we take for the background
        model.head.classification_head.cls_logits.bias[:: classes + 1] = -100

    def rescale_once(module, inputs):
        if module in spreads:
            bias, module.bias = module.bias, None
            module.weight.mul_(spreads.pop(module) / module.forward(*inputs).std())
            module.bias = bias

    hooks = [module.register_forward_pre_hook(rescale_once) for module in spreads]
    model(image_list(detection_batch()))
    for hook in hooks:
        hook.remove()
    return model
