"""RF-DETR's windowed DINOv2: its pretrained weights, and inputs of any proportions."""

from functools import partial
from typing import Any

import torch
from timm.layers import resample_abs_pos_embed, resample_patch_embed
from torch import Tensor
from torch.nn import functional

from anydet.models.detr_family import library
from anydet.ops.precision import without_autocast
from anydet_runtime.errors import UserError, first_few

DINOV2 = "hf://facebook/dinov2-small"
_PATCHES, _POSITIONS = (
    "embeddings.patch_embeddings.projection.weight",
    "embeddings.position_embeddings",
)


def load_dinov2(backbone: Any) -> None:
    """Load DINOv2-small, with its patches and its position table resampled to the backbone's."""
    try:
        state, _ = library.read_weights(DINOV2, "Dinov2Model")
    except UserError as error:
        raise UserError(
            f"{str(error).splitlines()[0]}\nIt is RF-DETR's backbone. Check the network, give "
            "model.weights=, or start from random weights with model.pretrained=false."
        ) from error
    own, patch = backbone.state_dict(), backbone.config.patch_size
    state[_PATCHES] = resample_patch_embed(state[_PATCHES], [patch, patch])
    side = round((own[_POSITIONS].shape[1] - 1) ** 0.5)
    state[_POSITIONS] = resample_abs_pos_embed(state[_POSITIONS], [side, side])
    if misfits := [key for key in own if key not in state or state[key].shape != own[key].shape]:
        raise UserError(
            f"{DINOV2} does not fit the backbone of model.config, at {first_few(misfits)}. "
            "Set model.pretrained=false."
        )
    backbone.load_state_dict({key: state[key] for key in own})


def _bicubic_weights(before: int, after: int) -> Tensor:
    """[after, before]: an antialiased bicubic resize along one axis, as a matrix."""
    identity = torch.eye(before)[None, None]
    return functional.interpolate(identity, (after, before), mode="bicubic", antialias=True)[0, 0]


def _position_table(embeddings: Any, *_: Any) -> Tensor:
    table = embeddings.position_embeddings
    rows, columns = embeddings.row_weights, embeddings.column_weights
    with without_autocast(table.device):
        grid = table[0, 1:].T.unflatten(1, (rows.shape[1], columns.shape[1]))
        resized = (rows @ grid @ columns.T).flatten(1).T
    return torch.cat((table[:, :1], resized[None]), 1)


def _into_windows(windows: int, patch: int, tokens: Tensor, height: int, width: int) -> Tensor:
    """[B, 1 + h * w, C] -> [B * windows ** 2, 1 + h * w / windows ** 2, C]."""
    rows, columns = height // patch // windows, width // patch // windows
    patches = tokens[:, 1:].unflatten(1, (windows, rows, windows, columns)).transpose(2, 3)
    patches = patches.reshape(-1, rows * columns, tokens.shape[-1])
    return torch.cat((tokens[:, :1].repeat(windows**2, 1, 1), patches), 1)


def fit_to_size(backbone: Any, size: tuple[int, int]) -> None:
    """Make transformers' backbone right, and exportable, for inputs of this height and width.

    Its own windows swap the height and the width, which only a square forgives. Its resize of the
    position table has no ONNX operator, so that becomes two matrix products.
    """
    embeddings, config = backbone.embeddings, backbone.config
    embeddings.window_partition = partial(_into_windows, config.num_windows, config.patch_size)
    side = round((embeddings.position_embeddings.shape[1] - 1) ** 0.5)
    rows, columns = (length // config.patch_size for length in size)
    if (rows, columns) != (side, side):
        for name, count in (("row_weights", rows), ("column_weights", columns)):
            embeddings.register_buffer(name, _bicubic_weights(side, count), persistent=False)
        embeddings.interpolate_pos_encoding = partial(_position_table, embeddings)
    if embeddings.mask_token is not None:  # only DINOv2's own training uses it
        embeddings.mask_token.requires_grad_(False)
