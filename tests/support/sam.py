"""A SAM 2 of a few thousand random weights, in transformers' own layout."""

import pytest
import torch

SIDE = 128


def publish_sam(folder):
    transformers = pytest.importorskip("transformers")
    backbone = transformers.Sam2HieraDetConfig(
        hidden_size=8,
        embed_dim_per_stage=[8, 16, 32, 64],
        blocks_per_stage=[1, 1, 2, 1],
        num_attention_heads_per_stage=[1, 2, 2, 4],
        window_size_per_stage=[8, 4, 6, 3],
        global_attention_blocks=[3],
        image_size=[SIDE, SIDE],
    )
    config = transformers.Sam2Config(
        vision_config={
            "backbone_config": backbone,
            "backbone_channel_list": [64, 32, 16, 8],
            "backbone_feature_sizes": [[SIDE // n] * 2 for n in (4, 8, 16)],
            "fpn_hidden_size": 32,
        },
        prompt_encoder_config={"hidden_size": 32, "image_size": SIDE},
        mask_decoder_config={
            "hidden_size": 32,
            "mlp_dim": 32,
            "num_attention_heads": 2,
            "iou_head_hidden_dim": 32,
            "dynamic_multimask_via_stability": False,
        },
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        network = transformers.Sam2Model(config)
        for weights in network.parameters():  # as initialised, all its masks would be alike
            torch.nn.init.normal_(weights, std=0.3)
        torch.nn.init.normal_(network.mask_decoder.conv_s0.weight, std=3)  # for detailed masks
    network.save_pretrained(folder)
    return folder
