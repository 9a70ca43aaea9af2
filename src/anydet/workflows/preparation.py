"""The steps from a job to its data, its model and its loaders. Nothing is written here."""

import threading
from collections.abc import Container, Iterable
from dataclasses import replace
from typing import TypeVar

import psutil
import torch

from anydet.batches.loading.image_cache import ImageSource
from anydet.batches.loading.loaders import Loaders
from anydet.batches.loading.plans import BatchPlan, batches_per_epoch
from anydet.batches.loading.rocal.loader import RocalLoaders, why_rocal_missing
from anydet.batches.transforms.tiles import has_large_objects
from anydet.config.schema import DeviceJob, RecipeJob
from anydet.console.display import describe_classes
from anydet.datasets.audit.matching import match_to_model
from anydet.datasets.canvases import shared_canvas
from anydet.datasets.dataset import Dataset, load_dataset, renaming_of_model
from anydet.datasets.formats.findings import code_pages_read
from anydet.datasets.reading.class_mapping import mapped_classes
from anydet.datasets.settings import AugmentSettings, DataSettings
from anydet.datasets.splits.record import EarlierRun
from anydet.evaluation.coco_scores import Scorer
from anydet.hardware.distributed.cluster import cores_of_rank
from anydet.hardware.distributed.ranks import Ranks
from anydet.hardware.ipex import check_ipex
from anydet.hardware.selection import Hardware
from anydet.models.backbones.timm_networks import PretrainedUnavailable
from anydet.models.base import Model
from anydet.structures import Batch, LabelMap
from anydet.tasks import Task
from anydet.training.learning_rate import peak_lr
from anydet.training.module import Recipe, TrainingModule
from anydet.training.resume import restore_module, restored_model
from anydet.training.timeline import Timeline, plan_timeline
from anydet.weights.checkpoints import Checkpoint, parse_model_settings, storable_model
from anydet.weights.initial import initial_model, read_stored_weights
from anydet.workflows.crowding import with_room_for
from anydet.workflows.earlier_runs import run_of_weights
from anydet_runtime.errors import UserError

J = TypeVar("J", bound=DeviceJob)
R = TypeVar("R", bound=RecipeJob)

_DEMO_STEPS = 200  # the default for synthetic data, which is learnt by then
_SEEDED = threading.Lock()  # some runtimes run ranks as threads, which share a generator


def on_device(job: J, hardware: Hardware) -> J:
    """The job with this device and precision in place of `auto`."""
    backend = hardware.backend
    if job.ipex:
        check_ipex(hardware)
    fixed = job.fixed_shapes or backend.compiles_per_shape
    return replace(job, accelerator=backend.name, precision=hardware.precision, fixed_shapes=fixed)


def data_on_device(dataset: Dataset, hardware: Hardware) -> DataSettings:
    """The data's settings. A device that compiles per shape gets one canvas for every image."""
    settings, splits = dataset.settings, dataset.splits.values()
    sizes = {index.size(row) for index in splits if index.has_boxes for row in range(len(index))}
    if not (sizes and hardware.backend.compiles_per_shape):
        return settings
    return replace(settings, canvas=shared_canvas(sizes, settings.preprocessing))


def make_loaders(
    data: DataSettings, task: Task, fixed_shapes: bool, hardware: Hardware, ranks: Ranks
) -> Loaders:
    """The loaders of this rank."""
    backend = hardware.backend
    own = data, task, fixed_shapes, backend.device_type != "cpu", ranks.rank, ranks.count
    machine = cores_of_rank(hardware.cluster), backend.pins_memory
    on_node = hardware.cluster.count_on_node if hardware.cluster else 1
    if data.loader == "rocal":
        return RocalLoaders(*own, *machine, hardware.index if backend.name == "rocm" else None)
    return Loaders(*own, *machine, ranks_on_node=on_node)


def _rehearse_transforms(job: RecipeJob, dataset: Dataset) -> None:
    """Meet any trouble with `augment.transforms` now, and not in a loader's worker."""
    train, rules = dataset.splits["train"], job.data.preprocessing
    batches = job.task.batches(ImageSource(train), rules, job.augment, False)
    batches[BatchPlan([0], job.task.canvas_for(train.size(0), rules), [0])]


def _check_batch_fits(job: RecipeJob, dataset: Dataset) -> None:
    """Refuse at once a batch whose bytes alone would get the process killed."""
    data = job.data
    height, width = job.task.canvas_for(dataset.splits["train"].size(0), data.preprocessing)
    needed, memory = 3 * data.batch_size * height * width, psutil.virtual_memory().total
    if needed > memory:
        raise UserError(
            f"A batch of {data.batch_size:,} images of {width} x {height} takes {needed / 1e9:.0f} "
            f"GB, and this machine has {memory / 1e9:.0f}. Lower data.batch_size, or their size."
        )


def load_training_data(
    job: R,
    hardware: Hardware,
    resumed: EarlierRun | None = None,
    loaded: Dataset | None = None,
    given: Container[str] | None = None,
) -> tuple[R, Dataset]:
    """The audited splits, on the training split's classes; and the job, fitted to the device.

    The split and the class ids go on from the `resumed` run, or else from that of the weights.
    Splits that have been `loaded` for this job are not read again.
    With the keys that are `given`, the model's other limits rise to what the images need.
    """
    job, task = on_device(job, hardware), job.task
    if job.compile and job.ipex:
        raise UserError("compile=true and ipex=true both replace the model's layers. Drop one.")
    if job.data.loader == "rocal" and (cause := why_rocal_missing()):
        raise UserError(f"data.loader=rocal is not available: {cause}")
    earlier = resumed or run_of_weights(job.model)
    dataset = loaded or load_dataset(
        job.data, task, ("train", "val"), extra=("test",), earlier=earlier
    )
    classes = dataset.splits["train"].classes
    if given is not None and not resumed:
        job = replace(job, model=with_room_for(dataset, job.model, given))
    match_to_model(dataset, task, classes, job.model.limits.max_detections, job.model.proposals)
    job = replace(job, data=data_on_device(dataset, hardware))
    if job.data.tile and job.data.tile_whole_image is None:
        large = has_large_objects(dataset.splits["train"], job.data)
        job = replace(job, data=replace(job.data, tile_whole_image=large))
    _check_batch_fits(job, dataset)
    if job.augment.transforms:
        _rehearse_transforms(job, dataset)
    return job, dataset


def _renamed(classes: LabelMap, dataset: Dataset) -> LabelMap:
    """Stored weights' classes under `data.class_map`. Of merged ones, one gives its weights."""
    merged = mapped_classes(classes, renaming_of_model(dataset, classes))[0]
    new_names = dict(zip(merged.ids, merged.names, strict=True))
    return replace(classes, names=tuple(new_names.get(i, "") for i in classes.ids))


def _starting_model(job: RecipeJob, dataset: Dataset) -> tuple[Model, list[str]]:
    classes, stored = dataset.splits["train"].classes, read_stored_weights(job.model)
    if stored and stored.classes and job.data.class_map:
        stored = replace(stored, classes=_renamed(stored.classes, dataset))
    settings = job.model.settled(job.data.batch_size, stored.settings if stored else None)
    try:
        with _SEEDED:
            torch.manual_seed(job.seed)
            size = job.data.image_size
            model, report = initial_model(settings, classes, stored, size, job.fixed_shapes)
    except PretrainedUnavailable:
        backbone = job.model.timm_backbone
        if job.data.format != "synthetic" or not backbone:
            raise
        untrained = replace(job, model=job.model.with_backbone(pretrained=False))
        return _starting_model(untrained, dataset)[0], [
            f"The pretrained weights of {backbone.name} could not be fetched, so this run starts "
            "from random weights and will score lower."
        ]
    return model, [f"{stored.path}: {' '.join(report.lines())}"] if stored and report else []


def _timeline(job: RecipeJob, dataset: Dataset, ranks: int) -> Timeline:
    batch, images = job.data.batch_size * ranks, job.schedule.images
    if job.data.format == "synthetic":
        images = images or _DEMO_STEPS * batch * job.trainer.accumulate_grad_batches
    train, val = dataset.splits["train"], dataset.splits["val"]
    epoch_length = batches_per_epoch(train, job.data.preprocessing, batch, job.augment.repeat_rare)
    return plan_timeline(job.trainer, len(train), len(val), batch, images, epoch_length)


def _template(job: RecipeJob, dataset: Dataset, hardware: Hardware, ranks: int) -> Checkpoint:
    """A checkpoint without weights. `training` has what decides the numbers besides the job."""
    train = dataset.splits["train"]
    sizes = map(train.size, range(len(train)))
    canvas = shared_canvas(sizes, job.data.preprocessing, 0.95) if train.has_boxes else None
    device = f"{ranks} x {hardware.backend.name} in {hardware.precision}"
    training = {"device": device, "fingerprint": train.fingerprint()}
    training["val_fingerprint"] = dataset.splits["val"].fingerprint()
    return Checkpoint(
        job.model,
        train.classes,
        job.data,
        state_dict={},
        training=training,
        canvas=canvas,
        split=dataset.record().to_text(),
        model_name=job.model_name,
        precision=hardware.precision,
    )


def build_module(
    job: R,
    dataset: Dataset,
    hardware: Hardware,
    ranks: Ranks,
    resumed: Checkpoint | None = None,
    scorer: Scorer = "hotcoco",
) -> tuple[R, TrainingModule, list[str]]:
    """The job with its norms and learning rate settled, its module, and notes for the user."""
    classes, notes = dataset.splits["train"].classes, list[str]()
    if resumed:
        as_stored = parse_model_settings(storable_model(job.model))
        model = restored_model(resumed, as_stored, classes, job.fixed_shapes)
    else:
        model, notes = _starting_model(job, dataset)
    hardware.check_model(model.needs_host, job.model.architecture)
    if model.trains_grid_sample and (cause := hardware.backend.why_not_grid_sample()):
        raise UserError(f"{model.settings.title} cannot train on {hardware.backend.name}: {cause}")
    timeline = _timeline(job, dataset, ranks.count)
    lr = peak_lr(job.optimizer, timeline.global_batch, job.model.adamw_lr_factor)
    job = replace(job, model=model.settings, optimizer=replace(job.optimizer, lr=lr))
    evaluator = job.task.evaluator(dataset.splits["val"], job.model.limits.max_detections, scorer)
    ranks.on_rank_zero(evaluator.rehearse)
    compiles = job.compile and not hardware.backend.compiles_per_shape
    recipe = Recipe(
        timeline,
        job.optimizer,
        job.schedule,
        job.finetune,
        job.ema_decay,
        job.seed,
        job.ipex,
        compiles,
        job.capture,
    )
    template = _template(job, dataset, hardware, ranks.count)
    module = TrainingModule(model, evaluator, ranks, recipe, hardware, template)
    if resumed:
        notes += restore_module(module, resumed)
    if recipe.compile:
        notes.append("compile=true: the first step on each new size of image may take minutes.")
    return job, module, [*notes, *_idle_keys(job, hardware)]


def _idle_keys(job: RecipeJob, hardware: Hardware) -> list[str]:
    """Notes on keys that do nothing here. Stored configs have such keys, so none is refused."""
    notes = [
        f"augment.{key} does nothing for {job.model.architecture}."
        for key in job.task.unused_keys
        if getattr(job.augment, key) not in (getattr(AugmentSettings, key), 0, (1,))
    ]
    if job.trainer.val_check_interval and job.trainer.check_val_every_n_epoch:
        notes.append("trainer.check_val_every_n_epoch does nothing beside val_check_interval.")
    if job.compile and hardware.backend.compiles_per_shape:
        notes.append(f"compile does nothing on a {hardware.backend.name}, which always compiles.")
    if job.ddp and (not hardware.cluster or hardware.backend.own_launcher()):
        notes.append("The ddp.* keys do nothing on one device, or on a TPU.")
    return notes


def training_batches(
    job: RecipeJob,
    dataset: Dataset,
    loaders: Loaders,
    timeline: Timeline,
    step: int,
    may_grow: bool = False,
) -> Iterable[Batch]:
    """The batches from after `step` steps to the run's end."""
    train, numbers = dataset.splits["train"], timeline.batches_from(step, may_grow)
    stream = job.seed, numbers, timeline.epoch_length, timeline.progress_at
    return loaders.training(train, job.augment, *stream)


def describe_size(data: DataSettings, task: Task) -> str:
    """What the model is shown of an image."""
    if not task.has_boxes:
        return f"{data.image_size} x {data.image_size} pixels"
    if data.tile:
        tiles = f"tiles of {data.tile} pixels, at {data.tile_scale:g} times the images' size"
        return f"{tiles}, and the whole image" if data.tile_whole_image else tiles
    sides = f"{data.min_size} pixels on the short side, at most {data.long_side} on the long"
    return f"{sides}, within {data.canvas[1]} x {data.canvas[0]}" if data.canvas else sides


def describe_run(
    job: RecipeJob, dataset: Dataset, model: Model, hardware: Hardware
) -> dict[str, object]:
    """The header of a training."""
    parameters = sum(parameter.numel() for parameter in model.parameters())
    images = ", ".join(f"{len(index):,} {split}" for split, index in dataset.splits.items())
    title = job.model.title
    if job.model_name and job.model_name != job.model.architecture:
        title = f"{job.model_name} ({title})"
    return {
        "Device": hardware.describe(),
        "Precision": job.precision,
        "Model": f"{title}, {parameters / 1e6:.1f}M parameters",
        "Size": describe_size(job.data, job.task),
        "Classes": describe_classes(dataset.splits["train"].classes.names)
        + code_pages_read(dataset.findings),
        "Images": f"{images}{' (held out)' if dataset.held_out else ''}; {dataset.format}",
    }


def run_tags(dataset: Dataset, hardware: Hardware | None) -> dict[str, str]:
    """The tags that say what data and device a tracked run had."""
    tags = {f"data.fingerprint.{name}": x.fingerprint() for name, x in dataset.splits.items()}
    if hardware:
        tags |= {"device": hardware.describe(), "precision": hardware.precision}
    return tags
