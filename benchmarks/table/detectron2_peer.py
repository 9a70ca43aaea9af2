"""detectron2 as a second peer. It needs an environment of its own, so it steps on request.

Run as a script, this file imports neither anydet nor torchvision's detectors.
"""

import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

# From torchvision's names. The RPN and all before it decide how many RoIs are positive.
_RENAMES = (
    (r"body\.conv1", "bottom_up.stem.conv1"),
    (r"body\.bn1", "bottom_up.stem.conv1.norm"),
    (r"body\.layer(\d)", lambda m: f"bottom_up.res{int(m[1]) + 1}"),
    (r"\.bn(\d)", r".conv\1.norm"),
    (r"downsample\.0", "shortcut"),
    (r"downsample\.1", "shortcut.norm"),
    (r"^rpn\.head\.conv\.0\.0", "proposal_generator.rpn_head.conv"),
    (r"^rpn\.head\.cls_logits", "proposal_generator.rpn_head.objectness_logits"),
    (r"^rpn\.head\.bbox_pred", "proposal_generator.rpn_head.anchor_deltas"),
)


@contextmanager
def detectron2_stepper(
    python: Path, architecture: str, weights: Path, inputs: tuple, rois: dict[int, int]
) -> Iterator[Callable[[], float]]:
    """Yield a function that times a float32 step on the CPU, and notes its mask RoIs in rois[2]."""
    with tempfile.TemporaryDirectory() as folder:
        torch.save(inputs, saved := Path(folder, "inputs.pt"))
        command = [python, "-I", __file__, architecture, weights, saved]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, **pipes, encoding="utf-8") as process:

            def step() -> float:
                print(file=process.stdin, flush=True)
                seconds, count = process.stdout.readline().split()
                rois.update({2: int(count)} if int(count) else {})
                return float(seconds)

            step()  # to warm up
            yield step


def _model(architecture: str, weights: Path) -> torch.nn.Module:
    from detectron2 import model_zoo
    from detectron2.modeling import build_model
    from detectron2.utils.file_io import PathManager
    from iopath.common.file_io import g_pathmgr

    for manager in (PathManager, g_pathmgr):
        manager.set_logging(False)  # iopath's telemetry
    masks = architecture == "maskrcnn"
    recipe = "InstanceSegmentation/mask_rcnn" if masks else "Detection/retinanet"
    config = model_zoo.get_config(f"COCO-{recipe}_R_50_FPN_1x.yaml")
    settings = config.MODEL
    settings.DEVICE, settings.RESNETS.STRIDE_IN_1X1 = "cpu", False
    settings.PIXEL_MEAN, settings.PIXEL_STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    settings.ROI_HEADS.NUM_CLASSES = settings.RETINANET.NUM_CLASSES = 90
    settings.RPN.POST_NMS_TOPK_TRAIN = 2000
    model, state, finest = build_model(config), {}, 2 if masks else 3
    for key, tensor in torch.load(weights).items():
        for pattern, replacement in _RENAMES:
            key = re.sub(pattern, replacement, key)
        for theirs, own in (("inner", "lateral"), ("layer", "output")):
            if match := re.search(rf"fpn\.{theirs}_blocks\.(\d)\.0", key):
                key = key.replace(match[0], f"fpn_{own}{int(match[1]) + finest}")
        state[key] = tensor
    state = {
        key: tensor for key, tensor in state.items() if key.startswith(("backbone", "proposal"))
    }
    missing = model.load_state_dict(state, strict=False).missing_keys
    assert not [key for key in missing if re.search("bottom_up|fpn_|rpn_head", key)], missing
    return model.to(memory_format=torch.channels_last)


def _serve(architecture: str, weights: str, inputs: str) -> None:
    from detectron2.structures import BitMasks, Boxes, Instances
    from detectron2.utils.events import EventStorage

    model, batch, rois = _model(architecture, Path(weights)), [], [0]
    for image, target in zip(*torch.load(inputs), strict=True):
        fields = {"gt_boxes": Boxes(target["boxes"]), "gt_classes": target["labels"] - 1}
        objects = Instances(image.shape[1:], gt_masks=BitMasks(target["masks"]), **fields)
        batch.append({"image": image, "instances": objects})
    if architecture == "maskrcnn":
        model.roi_heads.mask_head.register_forward_pre_hook(lambda _, x: rois.append(len(x[0])))
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.SGD(trainable, lr=0.0, momentum=0.9, weight_decay=1e-4, fused=True)
    with EventStorage():
        for _ in sys.stdin:
            started = time.perf_counter()
            sum(model(batch).values()).backward()
            optimizer.step()
            optimizer.zero_grad()
            print(time.perf_counter() - started, rois[-1], flush=True)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
