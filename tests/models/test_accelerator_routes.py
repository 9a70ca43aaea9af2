"""The routes and caches that make a step fit for a GPU give the plain results."""

import copy
import runpy
import subprocess
import sys
from contextlib import nullcontext

import pytest
import torch
from lightning.fabric.utilities import move_data_to_device
from support.batches import detection_batch, gradients, narrow_model, relative_error
from support.cli import REPOSITORY
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from anydet.hardware.host_work import RefuseHostWork
from anydet.models.layers.norms import FrozenNorm
from anydet.training.averaging import WeightAverage


@pytest.mark.parametrize("name", ["maskrcnn", "keypointrcnn_small", "retinanet"])
def test_on_a_gpu_neither_a_step_nor_a_prediction_needs_the_host(name):
    model, batch = narrow_model(name).to("meta"), move_data_to_device(detection_batch(), "meta")
    for context in (nullcontext(), RefuseHostWork(torch.device("meta"))):
        with context:
            sum(model.train()(batch).values()).backward()
            assert model.eval().predict(batch).boxes.shape == (2, 20, 4)


def test_a_frozen_norm_computes_its_scale_once_and_follows_every_change():
    def assert_current(norm):
        expected = norm.weight / (norm.running_var + norm.eps).sqrt()
        assert_close(norm.scale_and_shift(), (expected, norm.bias - norm.running_mean * expected))

    norm = FrozenNorm(3)
    with torch.inference_mode():
        scale = norm.scale_and_shift()[0]
    assert norm.scale_and_shift()[0] is scale and not scale.is_inference()
    norm.load_state_dict({name: torch.rand(3) for name in norm.state_dict()})
    assert_current(copy.deepcopy(norm))
    assert_current(norm)
    norm.running_mean.add_(1)
    assert_current(norm)
    assert_current(norm.double())


def test_averaging_copies_nothing_to_the_device():
    class NoCopies(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            assert func not in (torch.ops.aten._to_copy.default, torch.ops.aten.lift_fresh.default)
            return func(*args, **(kwargs or {}))

    model = narrow_model("classifier")
    average = WeightAverage(model, 0.75)
    expected = model.backbone.normalizer.mean + 0.25
    model.backbone.normalizer.mean.add_(1)
    with NoCopies():
        average.update(model, 100)
    assert_close(average.model.backbone.normalizer.mean, expected)


class FaultyNarrowKernel(TorchDispatchMode):
    """What native bf16 does to the weight gradient of a strided 3 x 3 on a map one cell wide."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if func is torch.ops.aten.convolution_backward.default:
            _, x, weight, _, stride = args[:5]
            if x.shape[3] == 1 and stride[1] > 1 and weight.shape[3] > 1:
                result[1].fill_(torch.nan)
        return result


@pytest.mark.parametrize("size", [(64, 64), (160, 32), (16, 16)])
def test_maps_one_cell_wide_get_right_weight_gradients_in_bf16(size):
    model, results = narrow_model("retinanet"), []
    images, sizes = detection_batch().images[:, :, : size[0], : size[1]], torch.tensor([size] * 2)
    for mixed in (True, False):
        model.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
            coarsest = model.pyramid(model.backbone(images, sizes))[-1]
        with FaultyNarrowKernel() if mixed else torch.enable_grad():
            coarsest.float().square().sum().backward()
        assert all(gradient.isfinite().all() for gradient in gradients(model).values())
        results.append((coarsest.detach().float(), model.pyramid.extra[-1].weight.grad))
    assert all(relative_error(*pair) < 0.1 for pair in zip(*results, strict=True))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "operators"),
    [("maskrcnn", 1500), ("fasterrcnn", 1500), ("keypointrcnn", 1500), ("retinanet", 1000)],
)
def test_a_large_batch_takes_few_operators_and_no_wait(architecture, operators):
    count_step = runpy.run_path(str(REPOSITORY / "benchmarks/step_counts.py"))["count_step"]
    counts = count_step(architecture, 16)
    assert 500 < counts.operators <= operators and counts.host_reads == 0
    assert architecture != "retinanet" or 5e9 < counts.live_bytes < 14e9


@pytest.mark.slow
def test_the_gpu_benchmark_runs_without_any_other_dependency():
    absent = "hotcoco hydra lightning matplotlib mlflow omegaconf psutil pycocotools pydantic scipy"
    script = str(REPOSITORY / "benchmarks/gpu_step.py")
    code = f"import runpy, sys; sys.modules.update(dict.fromkeys({absent.split()}))\n"
    code += f"sys.path.insert(0, {str(REPOSITORY / 'benchmarks')!r})\n"  # as `python SCRIPT` does
    code += f"runpy.run_path({script!r}, run_name='__main__')"
    small = "--device cpu --precision fp32 --batches 1 --canvas 64 64 --rounds 1"
    small += " --models maskrcnn retinanet"  # torchvision's keypoint head would take a minute
    text = subprocess.check_output([sys.executable, "-c", code, *small.split()], encoding="utf-8")
    assert text.count(" ok ") == 6 and text.count("x torchvision's speed") == 2
