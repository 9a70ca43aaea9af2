"""Very small networks of the DETR family, with random weights in transformers' published layout."""

import pytest
import torch
from huggingface_hub import try_to_load_from_cache

from anydet.models.detr_family import library
from anydet.weights.initial import initial_model, read_stored_weights, resolve_settings
from support.batches import CLASSES, detection_batch, model_settings

transformers = pytest.importorskip("transformers")

NAMES = ["circle", "square", "triangle", "star"]
SIZE = (96, 128)
_RESNET = {"model_type": "resnet", "embedding_size": 8, "hidden_sizes": [8, 8, 16, 16]}
_RESNET |= {"depths": [1] * 4, "layer_type": "basic", "out_indices": [2, 3, 4]}
_DECODER = {"d_model": 32, "decoder_layers": 2, "decoder_ffn_dim": 32, "num_queries": 12}
_DETR = _DECODER | {"encoder_layers": 1, "encoder_ffn_dim": 32, "backbone_config": _RESNET}
_DETR |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
_RT_DETR = _DETR | {"encoder_hidden_dim": 32, "encoder_in_channels": [8, 16, 16]}
_RT_DETR |= {"decoder_in_channels": [32] * 3, "num_denoising": 10}
_HGNET = {"model_type": "hgnet_v2", "stem_channels": [3, 8, 8], "out_indices": [2, 3, 4]}
_HGNET |= {"stage_in_channels": [8, 8, 8, 16], "stage_mid_channels": [8] * 4}
_HGNET |= dict.fromkeys(("stage_out_channels", "hidden_sizes"), (8, 8, 16, 16))
_HGNET |= dict.fromkeys(("stage_num_blocks", "stage_numb_of_layers"), (1,) * 4)
_VIT = {"model_type": "rf_detr_dinov2", "hidden_size": 16, "num_attention_heads": 2}
_VIT |= {"num_hidden_layers": 2, "out_indices": [1, 2], "image_size": 96, "patch_size": 16}
_RF_DETR = _DECODER | {"backbone_config": _VIT | {"num_windows": 2}, "group_detr": 3}
_RF_DETR |= {"decoder_self_attention_heads": 2, "decoder_cross_attention_heads": 2}
_RF_DETR |= {"c2f_num_blocks": 1, "intermediate_size": 32}
_D_FINE = _RT_DETR | {"backbone_config": _HGNET, "depth_mult": 0.34, "decoder_layers": 3}

# By transformers' model_type: our model, transformers' prefix of the class, its config.
FAMILIES = {
    "detr": ("detr", "Detr", _DETR),
    "conditional_detr": ("detr", "ConditionalDetr", _DETR),
    "dab-detr": (
        "detr",
        "DabDetr",
        {k.replace("d_model", "hidden_size"): value for k, value in _DETR.items()},
    ),
    "deformable_detr": ("detr", "DeformableDetr", _DETR),
    "table-transformer": ("detr", "TableTransformer", _DETR),
    "rt_detr": ("detr", "RTDetr", _RT_DETR),
    "rt_detr_v2": ("detr", "RTDetrV2", _RT_DETR),
    "d_fine": ("dfine", "DFine", _D_FINE | {"freeze_backbone_batch_norms": False}),
    "rf_detr": ("rfdetr", "RfDetr", _RF_DETR),
    "rf_detr_seg": ("rfdetr_seg", "RfDetr", _RF_DETR),
}
MAIN = ["detr", "rf_detr", "rf_detr_seg", "d_fine"]
OTHERS = [pytest.param(name, marks=pytest.mark.slow) for name in FAMILIES if name not in MAIN]


def skip_unless_cached(repository):
    if not try_to_load_from_cache(repository, "model.safetensors"):
        pytest.skip(f"{repository} is not cached; .ci/run shows how to fetch it")


def processor_of(family):
    prefix = FAMILIES[family][1]
    if prefix == "RfDetr":
        return transformers.RfDetrImageProcessor(size={"height": 96, "width": 96})
    if prefix in ("RTDetr", "RTDetrV2", "DFine"):
        return transformers.RTDetrImageProcessor(size={"height": 96, "width": 96})
    prefix = {"DabDetr": "ConditionalDetr", "TableTransformer": "Detr"}.get(prefix, prefix)
    sizes = {"shortest_edge": SIZE[0], "longest_edge": SIZE[1]}
    return getattr(transformers, f"{prefix}ImageProcessor")(size=sizes, image_mean=[0.4, 0.5, 0.6])


@torch.no_grad()
def publish(family, folder, names=NAMES[:CLASSES]):
    """Write a network whose weights are large enough to tell its queries apart, and return it."""
    _, prefix, values = FAMILIES[family]
    torch.manual_seed(0)
    config = library.make_config(values | {"model_type": family.removesuffix("_seg")}, len(names))
    config.id2label = dict(enumerate(names))
    kind = "InstanceSegmentation" if family.endswith("_seg") else "ObjectDetection"
    network = getattr(transformers, f"{prefix}For{kind}")(config)
    for name, weight in network.named_parameters():
        if weight.ndim > 1:
            weight.normal_(std=(0.3 if "bbox" in name else 1.2) * weight[0].numel() ** -0.5)
        elif weight.requires_grad:
            weight.add_(0.1 * torch.randn_like(weight))
    network.save_pretrained(folder)
    processor_of(family).save_pretrained(folder)
    return network.eval()


def keys_of(family, folder):
    return [f"model={FAMILIES[family][0]}", f"model.weights={folder}", "model.score_threshold=0"]


def load(family, folder, *overrides, classes=None):
    """Our model from a published folder, with the report of the loading."""
    name, *keys = keys_of(family, folder)
    settings = resolve_settings(model_settings(name.partition("=")[2], *keys, *overrides), None)
    stored = read_stored_weights(settings)
    return initial_model(settings.settled(2), classes or stored.classes, stored, 0, False)


def filled_batch(size, **arguments):
    """`detection_batch`, resized so that both images fill a canvas of `size`."""
    batch = detection_batch(**arguments)
    images = torch.nn.functional.interpolate(batch.images[..., :141], size, mode="bilinear")
    boxes = batch.targets.boxes * torch.tensor([size[1] / 141, size[0] / 128] * 2)
    sizes, targets = torch.tensor([size] * 2), batch.targets._replace(boxes=boxes)
    return batch._replace(images=images, sizes=sizes, targets=targets)
