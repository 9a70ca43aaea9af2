"""A timm network as a detector's source of feature maps."""

from torch import Tensor, nn

from anydet.models.backbones.probing import WrongSize, probe
from anydet.models.backbones.timm_networks import (
    PixelNormalizer,
    constructor_takes,
    create_network,
    replace_norms,
)
from anydet.models.layers.norms import Norm
from anydet_runtime.errors import UserError

# Transformers are built for one input size unless told otherwise.
_ANY_SIZE = {"strict_img_size": False, "always_partition": True, "dynamic_img_size": True}


class Backbone(nn.Module):
    """Gives the maps of `levels`, where level n has stride 2 ** n."""

    def __init__(self, name: str, pretrained: bool, norm: Norm, levels: range) -> None:
        super().__init__()
        arguments = {key: value for key, value in _ANY_SIZE.items() if constructor_takes(name, key)}
        self.body = create_network(name, pretrained, features_only=True, **arguments)
        self.normalizer = PixelNormalizer(self.body.pretrained_cfg)
        strides = self.body.feature_info.reduction()
        wanted = [2**level for level in levels]
        if not set(wanted) <= set(strides):
            raise UserError(
                f"{name} has feature maps at strides {strides}, and this detector needs {wanted}. "
                "Choose a model.backbone.name with stages, such as a ResNet, ConvNeXt or Swin."
            )
        last_at = {stride: output for output, stride in enumerate(strides)}
        self.outputs = [last_at[stride] for stride in wanted]
        self.channels = [self.body.feature_info.channels()[output] for output in self.outputs]
        self.channels_last_axis = str(getattr(self.body, "output_fmt", "")).endswith("NHWC")
        try:
            stages, foldable = probe(self.body, side=160)
        except WrongSize as error:
            raise UserError(
                f"{name} takes images of one size only ({error}), and detectors vary "
                "it. Choose another model.backbone.name."
            ) from error
        replace_norms(self.body, norm, foldable)
        self._stages = stages[: self.outputs[-1] + 1]
        used = {name for stage in self._stages for name in stage}
        for parameter_name, parameter in self.body.named_parameters():
            parameter.requires_grad_(parameter_name in used)

    def stages(self) -> list[list[nn.Parameter]]:
        """The parameters behind each feature map, from the input on."""
        parameters = dict(self.body.named_parameters())
        return [[parameters[n] for n in stage if n in parameters] for stage in self._stages]

    def forward(self, images: Tensor, sizes: Tensor) -> list[Tensor]:
        """uint8 `images` [B, 3, H, W] and their `sizes` [B, 2] -> [B, C, h, w] per level."""
        maps = self.body(self.normalizer(images, sizes))
        maps = [maps[output] for output in self.outputs]
        return [m.permute(0, 3, 1, 2) for m in maps] if self.channels_last_axis else maps
