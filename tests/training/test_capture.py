"""`capture=auto`, on a stand-in whose replays run no Python, so that a stale value shows."""

import random
from types import SimpleNamespace

import pytest
import torch
from lightning.pytorch import Callback
from support.batches import detection_batch, gradients, narrow_model
from support.cli import tiny
from support.graph_stand_in import Graph, Runtime, give_cpu_graphs, stand_in_graphs
from support.kernels import use_kernels_on_cpu
from torch.testing import assert_close

import anydet
from anydet.hardware.replay import Replayed
from anydet.models.classifier import Classifier
from anydet.ops import recording
from anydet.peers import timing
from anydet.peers.pairs import Inputs, Pair
from anydet.training.capture.python_state import PythonState
from anydet.training.capture.step import CapturedStep
from anydet.training.capture.update import DeviceUpdate
from anydet.training.clipping import Clipping

STEPS = "trainer.max_steps=7 trainer.limit_val_batches=1 tracking.enabled=false"
USUAL = f"{STEPS} optimizer.lr=0.003 ema_decay=0.9 trainer.gradient_clip_val=0.5 model.dropout=0.2"
ONE_CANVAS = "fixed_shapes=true data.canvas=[64,96] optimizer=sgd optimizer.lr=0.003 ema_decay=0.9"


@pytest.fixture(autouse=True)
def graphs(monkeypatch):
    give_cpu_graphs(monkeypatch.setattr)


class Witness(Callback):
    def on_train_start(self, trainer, pl_module):
        self.module, self.losses, self.rates, self.norms = pl_module, [], [], []

    def on_train_batch_end(self, trainer, pl_module, outputs, batch, batch_idx):
        self.losses.append(outputs["loss"])
        self.rates.append(pl_module.optimizer.param_groups[0]["lr"])
        self.norms.append(torch.nn.utils.get_total_norm(gradients(pl_module.model).values()))

    @property
    def results(self):
        module = self.module
        state = [module.model.state_dict(), module.evaluated.state_dict()]
        return self.losses, self.rates, self.norms, state


def train(cli, keys, model="classifier", callbacks=()):
    witness, folder = Witness(), cli.folder / f"python{next(cli.numbers)}"
    anydet.train([*tiny(model, keys), f"output_dir={folder}"], callbacks=[witness, *callbacks])
    return witness


def assert_as_eager(cli, keys, model="classifier", callback=Callback, exact=False):
    """Returns the captured run's step."""
    captured, eager = (
        train(cli, f"{keys} capture={on}", model, [callback()]) for on in ("auto", "false")
    )
    tolerance = {"rtol": 0, "atol": 0} if exact else {"rtol": 1e-3, "atol": 1e-4}
    assert_close(captured.results, eager.results, equal_nan=True, **tolerance)
    assert eager.module.captured is None and {type(rate) for rate in captured.rates} == {float}
    return captured.module.captured


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_one_graph_holds_the_whole_step(cli, optimizer):
    step = assert_as_eager(cli, f"{USUAL} optimizer={optimizer}")
    assert step.updates and (step.replays, Graph.captures) == (5, 1)


@pytest.mark.parametrize(
    "keys",
    [
        "trainer.accumulate_grad_batches=3",
        pytest.param("precision=fp16 trainer.max_steps=16", marks=pytest.mark.slow),
        pytest.param("optimizer.kind=lion", marks=pytest.mark.slow),
        pytest.param("optimizer.fused=false", marks=pytest.mark.slow),
    ],
)
def test_an_update_that_no_graph_can_hold_follows_the_replayed_gradients(cli, keys):
    step = assert_as_eager(cli, f"{USUAL} {keys}", exact=True)
    assert not step.updates and step.replays >= 5


@pytest.mark.slow
def test_a_schedule_may_move_the_momentum(cli):
    keys = "optimizer=sgd +schedule._target_=torch.optim.lr_scheduler.OneCycleLR"
    assert assert_as_eager(cli, f"{USUAL} {keys}").replays > 2


class ScalesGradients(Callback):
    def on_before_optimizer_step(self, trainer, pl_module, optimizer):
        for gradient in gradients(pl_module.model).values():
            gradient.mul_(1 / (1 + trainer.global_step))


class StopsDropout(Callback):
    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        if trainer.global_step == 4:
            pl_module.model.backbone.body.drop_rate = 0.0


class RewritesFrozenNorms(Callback):
    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        if trainer.global_step == 4:
            pl_module.model.backbone.body.bn1.bias.add_(0.5)


@pytest.mark.parametrize(
    ("callback", "keys", "captures"),
    [
        (ScalesGradients, "", 1),
        (StopsDropout, "", 2),
        pytest.param(RewritesFrozenNorms, "model.backbone.norm=frozen", 2, marks=pytest.mark.slow),
        pytest.param(
            Callback, "finetune.train=heads finetune.unfreeze_at=0.5", 2, marks=pytest.mark.slow
        ),
    ],
)
def test_what_changes_the_gradients_or_the_model_takes_effect(cli, callback, keys, captures):
    assert_as_eager(cli, f"{USUAL} optimizer=sgd {keys}", callback=callback)
    assert Graph.captures == captures


@pytest.mark.slow
def test_a_callbacks_hook_on_a_layer_runs_in_each_step(cli, caplog):
    class Listens(Callback):
        def on_train_start(self, trainer, pl_module):
            pl_module.model.backbone.register_forward_hook(lambda x, *_: calls.append(x.training))

    calls = []
    train(cli, STEPS, callbacks=[Listens()])
    assert calls == [True] * 7 + [False] and caplog.text.count("has hooks") == 1


@pytest.mark.slow
@pytest.mark.parametrize("model", ["maskrcnn", "retinanet"])
def test_a_detector_trains_as_it_does_eagerly(cli, model):
    step = assert_as_eager(cli, f"{STEPS} {ONE_CANVAS}", model)
    assert step.updates and step.replays == 5


@pytest.mark.slow
def test_a_deterministic_run_has_the_bits_of_an_eager_one_and_of_a_resumed_one(cli):
    keys = f"{USUAL} +trainer.deterministic=true trainer.max_steps=10 schedule.warmup=0"
    keys += " schedule=step schedule.drops=[]"
    try:
        whole, eager = (cli.train("classifier", keys, f"capture={on}") for on in (True, False))
        half = cli.train("classifier", keys, "trainer.max_steps=5")
        cli.run(
            "train", [f"resume={half.folder}", f"output_dir={half.folder}"], "trainer.max_steps=10"
        )
    finally:
        torch.use_deterministic_algorithms(False)
    assert Graph.captures == 3
    for other in (eager, half):
        assert_close(other.weights(), whole.weights(), rtol=0, atol=0)


@pytest.mark.slow
def test_a_resumed_run_has_its_update_in_the_graph_too(cli):
    run, witness = cli.train("classifier", USUAL, "trainer.max_steps=2"), Witness()
    anydet.train([f"resume={run.folder}", "trainer.max_steps=6"], callbacks=[witness])
    assert witness.module.captured.updates and witness.module.captured.replays == 2


def reads_a_loss(model, loss):
    return loss * (2 if loss > 1 else 1)


def counts_its_steps(model, loss):
    model.steps = getattr(model, "steps", 0) + 1
    return loss * model.steps


def draws_in_python(model, loss):
    return loss * (1 + 0 * random.random())


def copies_from_the_host(model, loss):
    return loss * torch.tensor([2.0], device=loss.device)[0]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (counts_its_steps, "assigns to an attribute"),
        pytest.param(reads_a_loss, "reads a tensor on the host", marks=pytest.mark.slow),
        pytest.param(draws_in_python, "random numbers on the host", marks=pytest.mark.slow),
        pytest.param(copies_from_the_host, "copies a tensor", marks=pytest.mark.slow),
    ],
)
def test_a_model_that_needs_python_trains_eagerly(cli, monkeypatch, caplog, change, cause):
    forward = Classifier.forward
    monkeypatch.setattr(
        Classifier, "forward", lambda x, b: {"own": change(x, forward(x, b)["class"])}
    )
    assert assert_as_eager(cli, USUAL, exact=True).replays == Graph.captures == 0
    assert caplog.text.count(cause) == 1
    assert cause in cli.refused("train", tiny("classifier", STEPS, "capture=true"))


def refuse(*arguments):
    raise RuntimeError("operation not permitted when stream is capturing")


@pytest.mark.parametrize(
    ("owner", "name", "fault", "cause"),
    [
        (Graph, "skipped", "aten._fused_sgd_.tensor_lr", "differ in the weights"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in (
                (Graph, "skipped", "aten._foreach_copy_.default", "differ in the"),
                (Graph, "skipped", "aten._foreach_sub.List", "differ in the averaged weights"),
                (Graph, "capture_begin", refuse, "operation not permitted"),
                (Runtime, "total_memory", 2**31, "too much of the device's memory"),
            )
        ),
    ],
)
def test_a_graph_that_is_wrong_or_fails_leaves_no_trace(
    cli, monkeypatch, caplog, owner, name, fault, cause
):
    monkeypatch.setattr(owner, name, fault)
    keys = f"{USUAL} optimizer=sgd"
    assert assert_as_eager(cli, keys).replays == 0
    assert caplog.text.count(cause) == 1
    assert cause in cli.refused("train", tiny("classifier", keys, "capture=true"))


def test_capture_is_refused_at_once_where_there_are_no_graphs(cli, monkeypatch):
    monkeypatch.setattr("anydet.hardware.backends.cpu.Cpu.graphs", lambda *arguments: None)
    assert "no graphs for accelerator=cpu" in cli.refused(
        "train", tiny("classifier", "capture=true")
    )
    assert not list(cli.folder.iterdir())


def test_a_graph_keeps_the_constants_that_their_cache_lets_go():
    constant = recording.device_constant(lambda n: torch.full((2,), float(n)))
    replayed = Replayed(lambda x: x * constant(3), stand_in_graphs())
    results = [replayed(torch.full((2,), float(n))) for n in range(4)]
    for n in range(4, 400):
        constant(n)
    results.append(replayed(torch.full((2,), 4.0)))
    assert [x.tolist() for x in results] == [[3.0 * n] * 2 for n in range(5)]
    assert replayed.replays == 3


def test_each_shape_that_recurs_gets_a_graph_and_a_result_outlives_the_next_replay():
    replayed = Replayed(lambda x: x.cumsum(0) * 2, stand_in_graphs())
    inputs = [torch.rand(2 + n % 2) for n in range(20)] + [torch.rand(9)]
    assert_close([replayed(x) for x in inputs], [x.cumsum(0) * 2 for x in inputs])
    assert (Graph.captures, replayed.replays) == (2, 8 + 3)


@pytest.mark.slow
@pytest.mark.parametrize("fused", [True, False])
def test_the_step_that_is_timed_beside_torchvision_is_the_captured_one(monkeypatch, fused):
    monkeypatch.setattr(timing, "graphs_on", stand_in_graphs)
    model, batch = narrow_model("retinanet", fixed_shapes=True), detection_batch()
    peer = torch.nn.Module()
    peer.weight = torch.nn.Parameter(torch.ones(()))
    peer.forward = lambda images, targets: {"loss": peer.weight**2}
    timer = timing.StepTimer(torch.enable_grad, lambda: None, fused, rounds=1, steps=3)
    seconds = timer.measure(Pair(peer, model), Inputs([], [], batch))
    assert len(seconds[timing.OURS]) == 1 and (Graph.captures, Graph.replays) == (1, 1 + 4)


def test_a_change_inside_an_attribute_of_a_users_module_is_seen_and_can_be_undone():
    class Own(torch.nn.Module):
        pass

    model = Own()
    model.weights = SimpleNamespace(by_name={"box": [1.0]})
    state = PythonState(model)
    assert not state.has_changed()
    model.weights.by_name["box"][0] = 2.0
    assert state.has_changed()
    state.restore()
    assert model.weights.by_name == {"box": [1.0]} and not state.has_changed()


def test_values_that_are_not_finite_put_the_check_off():
    replayed = Replayed(lambda x: 1 / x, stand_in_graphs())
    results = [float(replayed(torch.tensor(x))) for x in (1.0, 1.0, 0.0, 1.0, 1.0, 2.0, 4.0)]
    assert results == [1, 1, torch.inf, 1, 1, 0.5, 0.25] and replayed.replays == 2


@pytest.mark.slow
@pytest.mark.parametrize("name", ["maskrcnn", "fasterrcnn", "keypointrcnn_small", "retinanet"])
def test_with_the_kernels_a_default_step_is_one_graph_for_each_canvas(monkeypatch, name):
    small = ["model.rpn.train_candidates=12", "model.box_head.samples=4"] * ("rcnn" in name)
    model, plain = narrow_model(name, *small), narrow_model(name, *small)
    model.fixed_shapes = name == "retinanet"  # or its box tower would take the CPU's own route
    batches = [detection_batch(slots=8 << n % 3, seed=n) for n in range(5)]
    expected = [plain(batch) for batch in batches]
    sum(expected[-1].values()).backward()

    use_kernels_on_cpu(monkeypatch.setattr)
    monkeypatch.setattr("anydet.ops.triton.operators._BINS_AT_ONCE", 512)
    update = DeviceUpdate(model, torch.optim.SGD(model.parameters(), 0.0, fused=True), None)
    step = CapturedStep(model, update, stand_in_graphs(), torch.enable_grad, required=True)
    for batch, losses in zip(batches, expected, strict=True):
        step.prepare(batch, may_update=True)
        assert_close(
            step.run(batch, 1, torch.ones(()), Clipping())[1], losses, atol=1e-5, rtol=1e-4
        )
    assert_close(gradients(model), gradients(plain), atol=1e-4, rtol=1e-3)
    assert (step.replays, Graph.captures) == (3, 1)
