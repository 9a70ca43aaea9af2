"""Loading whatever fits from another model's weights, and reporting what did not."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from anydet.models.backbones.timm_networks import plain_name
from anydet.models.base import ClassRows, Model
from anydet_runtime.errors import UserError, first_few, suggestion

State = Mapping[str, Tensor]

_STATISTICS = ("num_batches_tracked", "running_mean", "running_var", "running_positives")


@dataclass
class TransferReport:
    """What starting weights have given a model, and what they have not."""

    loaded: int = 0
    kept_classes: list[str] = field(default_factory=list)
    borrowed: list[str] = field(default_factory=list)  # such as "raccoon from cat"
    new_classes: list[str] = field(default_factory=list)
    new_points: list[str] = field(default_factory=list)
    not_loaded: list[str] = field(default_factory=list)  # layers that keep their fresh values
    unused: list[str] = field(default_factory=list)  # layers of the file that have no place

    def lines(self) -> list[str]:
        """The report in sentences."""
        lines = [f"Loaded {self.loaded} tensors."]
        for title, names in (
            ("Classes kept", self.kept_classes),
            ("Classes that borrow their start", self.borrowed),
            ("Classes that start fresh", self.new_classes),
            ("Keypoints that start fresh", self.new_points),
            ("Layers not loaded", self.not_loaded),
            ("Layers of the file left unused", self.unused),
        ):
            if names:
                lines.append(f"{title} ({len(names)}): {first_few(names, 6)}.")
        return lines


def _layers(keys: Sequence[str]) -> list[str]:
    names = (key.rpartition(".")[0] for key in keys if not key.endswith(_STATISTICS))
    return list(dict.fromkeys(names))


def _copy_class_rows(
    own: Tensor, source: Tensor, rows: ClassRows, source_classes: int, shared: dict[int, int]
) -> bool:
    """Copy the rows of `shared` (own label: source label), unless the layers differ otherwise."""
    per_block = rows.leading + source_classes + rows.trailing
    if source.shape != (rows.blocks * per_block * rows.width, *own.shape[1:]):
        return False
    own, source = (x.unflatten(0, (rows.blocks, -1, rows.width)) for x in (own, source))
    # A trained background row would drown fresh classes, so it comes only with a kept one.
    leading = rows.leading if shared else 0
    own[:, :leading] = source[:, :leading]
    if rows.trailing and shared:
        own[:, -rows.trailing :] = source[:, -rows.trailing :]
    for label, source_label in shared.items():
        own[:, rows.leading + label] = source[:, rows.leading + source_label]
    return True


def _copy_point_rows(
    own: Tensor, source: Tensor, axis: int, points: Sequence[str], source_points: Sequence[str]
) -> bool:
    """Copy the outputs of keypoints that both sides name, unless the layers differ otherwise."""
    if source.ndim != own.ndim:
        return False
    own, source = (x.movedim(min(axis, x.ndim - 1), 0) for x in (own, source))  # a bias has one
    shared = [name for name in points if name in source_points]
    if source.shape != (len(source_points), *own.shape[1:]):
        return False
    for name in shared:
        own[points.index(name)] = source[source_points.index(name)]
    return bool(shared)


def _check_borrowed(borrowed: Mapping[str, str], own: Sequence[str], theirs: Sequence[str]) -> None:
    sides = (borrowed.keys(), own, "the data"), (borrowed.values(), theirs, "model.weights")
    for names, known, owner in sides:
        for name in sorted(set(names) - set(known)):
            raise UserError(
                f"finetune.borrow names {name}, which is no class of {owner}."
                f"{suggestion(name, known)} With finetune.borrow=null the pairs are found anew."
            )


@torch.no_grad()
def transfer_weights(
    model: Model,
    classes: Sequence[str],
    source: State,
    source_classes: Sequence[str],
    borrow: Iterable[tuple[str, str]] = (),
    points: Sequence[str] = (),
    source_points: Sequence[str] = (),
) -> TransferReport:
    """Copy each tensor of `source` that fits.

    Class rows follow their names, or else `borrow`. The outputs for keypoints follow their names.
    """
    borrowed = dict(borrow)
    _check_borrowed(borrowed, classes, source_classes)
    source_labels = {name: label for label, name in enumerate(source_classes)}
    lenders = [borrowed.get(name, name) for name in classes]
    shared = {n: source_labels[name] for n, name in enumerate(lenders) if name in source_labels}
    class_layers, point_layers = model.class_layers(), model.point_layers()
    state = model.state_dict()
    missed = []
    for key, own in state.items():
        layer = key.rpartition(".")[0]
        if key in source and (rows := class_layers.get(layer)):
            fits = _copy_class_rows(own, source[key], rows, len(source_classes), shared)
            fits = fits and bool(shared)
        elif key in source and layer in point_layers:
            fits = _copy_point_rows(own, source[key], point_layers[layer], points, source_points)
        elif fits := key in source and source[key].shape == own.shape:
            own.copy_(source[key])
        if not fits:
            missed.append(key)
    if any(layer in _layers(missed) for layer in class_layers):
        shared = {}
    has_points = point_layers and set(point_layers).isdisjoint(_layers(missed))
    return TransferReport(
        loaded=len(state) - len(missed),
        kept_classes=[classes[n] for n in shared if lenders[n] == classes[n]],
        borrowed=[f"{classes[n]} from {lenders[n]}" for n in shared if lenders[n] != classes[n]],
        new_classes=[name for label, name in enumerate(classes) if label not in shared],
        new_points=[name for name in points if has_points and name not in source_points],
        not_loaded=_layers(missed),
        unused=_layers([key for key in source if key not in state]),
    )


@torch.no_grad()
def load_backbone(model: Model, source: State, origin: str, name: str) -> None:
    """Load the timm network `name` from its state dict. Its classifier is left out."""
    tensors = {plain_name(key): tensor for key, tensor in source.items()}
    heads = tuple(f"{layer}." for layer in model.class_layers())
    missed = []
    for key, own in model.get_submodule("backbone.body").state_dict().items():
        if f"backbone.body.{key}".startswith(heads):
            continue
        if (tensor := tensors.get(plain_name(key))) is not None and tensor.shape == own.shape:
            own.copy_(tensor)
        elif not key.endswith("num_batches_tracked"):
            missed.append(key)
    if missed:
        raise UserError(
            f"{origin} does not fit {name}: it lacks {first_few(missed)}, "
            "or holds them in other shapes. Set model.backbone.name to the file's model."
        )
