from dataclasses import dataclass

import pytest
import torch
from support.batches import composed

from anydet.config.hydra_errors import CONF
from anydet.config.schema import TrainJob, parse_recipe_job
from anydet.training.learning_rate import ScheduleSettings, lr_factor, peak_lr
from anydet.training.optim import OptimizerSettings
from anydet.training.timeline import Timeline, TrainerSettings, plan_timeline

COCO_IMAGES = 118_287

# Global batch, first rate, end of warm-up, peak rate, the two drops, and the length, in steps.
PUBLISHED = {
    "maskrcnn_1x": (16, 2e-5, 1000, 0.02, 60_000, 80_000, 90_000),
    "maskrcnn_3x": (16, 2e-5, 1000, 0.02, 210_000, 250_000, 270_000),
    "retinanet_1x": (16, 1e-5, 1000, 0.01, 60_000, 80_000, 90_000),
    "retinanet_tpu": (64, 0.0067, 500, 0.08, 15_000, 20_000, 22_500),
    # 0.3, 8, 10 and 12 epochs of 3,697 steps.
    "maskrcnn_tf2": (32, 0.0, 1109, 0.04, 29_576, 36_970, 44_364),
    "maskrcnn_tf2_synthetic": (32, 0.0, 5, 0.04, 133, 167, 200),
}
OWN_RECIPES = {"finetune_heads": 0.0005 * (2 / 16) ** 0.5, "gestures": 0.001}


@dataclass
class Recipe:
    timeline: Timeline
    optimizer: OptimizerSettings
    schedule: ScheduleSettings

    def rate_at(self, step):
        peak = peak_lr(self.optimizer, self.timeline.global_batch)
        return peak * lr_factor(self.schedule, step, self.timeline.steps)


def recipe_of(name, devices):
    job = parse_recipe_job(TrainJob, composed(f"experiment={name}"))
    batch = job.data.batch_size * devices
    timeline = plan_timeline(job.trainer, COCO_IMAGES, 5000, batch, job.schedule.images)
    return Recipe(timeline, job.optimizer, job.schedule)


def test_every_recipe_is_checked_here():
    recipes = {path.stem for path in (CONF / "experiment").iterdir()}
    assert recipes - {"auto"} == {*PUBLISHED, *OWN_RECIPES}  # that one has no schedule of its own


@pytest.mark.parametrize("name", PUBLISHED)
def test_rates_at_the_published_boundaries(name):
    batch, first, warmup, peak, drop1, drop2, steps = PUBLISHED[name]
    recipe = recipe_of(name, devices=8)
    assert (recipe.timeline.global_batch, recipe.timeline.steps) == (batch, steps)
    rates = [recipe.rate_at(step) for step in (0, warmup, drop1 - 1, drop1, drop2 - 1, drop2)]
    assert rates == pytest.approx([first, peak, peak, peak / 10, peak / 10, peak / 100])
    assert recipe.rate_at(warmup - 1) == pytest.approx(peak - (peak - first) / warmup)


@pytest.mark.parametrize("name", [name for name in PUBLISHED if "synthetic" not in name])
@pytest.mark.parametrize("devices", [1, 2, 16])
def test_a_recipe_keeps_its_schedule_on_any_device_count(name, devices):
    published, recipe, factor = recipe_of(name, 8), recipe_of(name, devices), devices / 8
    assert recipe.timeline.steps * factor == pytest.approx(published.timeline.steps, rel=1e-3)
    _, _, warmup, _, drop1, drop2, _ = PUBLISHED[name]
    for step in (warmup // 2, warmup + 20, drop1 - 20, drop1 + 20, drop2 - 20, drop2 + 20):
        expected = published.rate_at(step) * factor
        assert recipe.rate_at(round(step / factor)) == pytest.approx(expected, rel=5e-3)


@pytest.mark.parametrize("name", OWN_RECIPES)
def test_our_own_recipes_peak_after_their_warm_up(name):
    recipe = recipe_of(name, devices=1)
    steps = recipe.timeline.steps
    assert recipe.rate_at(round(recipe.schedule.warmup * steps)) == pytest.approx(OWN_RECIPES[name])
    assert recipe.rate_at(steps - 1) < 1e-4 * OWN_RECIPES[name]


def test_one_cycle_follows_torchs():
    optimizer = torch.optim.SGD([torch.zeros(1)], 1.0)
    reference = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1.0, 1000)
    settings = ScheduleSettings(**composed("schedule=onecycle")["schedule"])
    for step in range(999):
        assert lr_factor(settings, step, 1000) == pytest.approx(
            reference.get_last_lr()[0], abs=5e-3
        )
        optimizer.step()
        reference.step()


@pytest.mark.parametrize("kind", ["step", "cosine", "onecycle"])
@pytest.mark.parametrize("steps", [1, 2, 3])
def test_the_shortest_runs_reach_the_peak(kind, steps):
    settings = ScheduleSettings(**composed(f"schedule={kind}")["schedule"])
    assert max(lr_factor(settings, step, steps) for step in range(steps)) == 1


def test_default_rates_follow_the_global_batch_and_an_explicit_one_does_not():
    assert peak_lr(OptimizerSettings("sgd", base_lr=0.02), 4) == pytest.approx(0.005)
    assert peak_lr(OptimizerSettings("adamw", base_lr=0.02), 4) == pytest.approx(0.01)
    assert peak_lr(OptimizerSettings("sgd", lr=0.3), 4) == 0.3


@pytest.mark.parametrize(
    ("keys", "steps", "validate_every"),
    [
        ({}, 600, 50),
        ({"max_steps": 3000}, 3000, 50),
        ({"max_epochs": 2, "max_steps": 3000}, 100, 25),
        ({"max_epochs": 4, "accumulate_grad_batches": 5, "check_val_every_n_epoch": 2}, 40, 20),
        ({"max_epochs": 2, "limit_train_batches": 0.2, "val_check_interval": 0.5}, 20, 5),
        ({"limit_train_batches": 3, "val_check_interval": 7}, 500, 7),
    ],
)
def test_lightnings_keys_keep_their_meaning(keys, steps, validate_every):
    timeline = plan_timeline(TrainerSettings(**keys), 100, 10, images_per_batch=2)
    assert (timeline.steps, timeline.validate_every) == (steps, validate_every)
