"""The main denoisers and autoencoders in `diffusers`, small and untrained, exported with a dynamic batch."""

from functools import partial
from typing import Any

import diffusers
import torch
from torch import Tensor

from case import Case, Suite
from sweep import batched_case

BLOCKS = {"block_out_channels": (32, 64), "layers_per_block": 1}
CROSS_DOWN = BLOCKS | {"down_block_types": ("CrossAttnDownBlock2D", "DownBlock2D"), "cross_attention_dim": 32}
CODER = BLOCKS | {
    "down_block_types": ("DownEncoderBlock2D",) * 2,
    "up_block_types": ("UpDecoderBlock2D",) * 2,
}
HEADS = {"num_attention_heads": 2, "attention_head_dim": 16, "num_layers": 2}
IMAGE = {"sample": (3, 32, 32)}
CLIP = {"sample": (3, 5, 32, 32)}
TEXT = {"timestep": (), "encoder_hidden_states": (7, 32)}
LATENTS = {"hidden_states": (4, 8, 8)} | TEXT
VIDEO = {"hidden_states": (4, 3, 8, 8)} | TEXT

#: Each class, with its settings and the shapes of its inputs without the batch.
MODELS: dict[str, tuple[dict[str, Any], dict[str, tuple[int, ...]]]] = {
    "UNet1DModel": (
        {"block_out_channels": (8, 32, 64), "extra_in_channels": 16},
        {"sample": (2, 64), "timestep": ()},
    ),
    "UNet2DModel": (
        BLOCKS
        | {
            "down_block_types": ("DownBlock2D", "AttnDownBlock2D"),
            "up_block_types": ("AttnUpBlock2D", "UpBlock2D"),
        },
        IMAGE | {"timestep": ()},
    ),
    "UNet2DConditionModel": (
        CROSS_DOWN | {"up_block_types": ("UpBlock2D", "CrossAttnUpBlock2D")},
        {"sample": (4, 16, 16)} | TEXT,
    ),
    "UNet3DConditionModel": (
        BLOCKS
        | {
            "down_block_types": ("CrossAttnDownBlock3D", "DownBlock3D"),
            "up_block_types": ("UpBlock3D", "CrossAttnUpBlock3D"),
            "cross_attention_dim": 32,
            "attention_head_dim": 8,
        },
        {"sample": (4, 3, 8, 8)} | TEXT,
    ),
    "UNetSpatioTemporalConditionModel": (
        BLOCKS
        | {
            "down_block_types": ("CrossAttnDownBlockSpatioTemporal", "DownBlockSpatioTemporal"),
            "up_block_types": ("UpBlockSpatioTemporal", "CrossAttnUpBlockSpatioTemporal"),
            "cross_attention_dim": 32,
            "num_attention_heads": 4,
        },
        {"sample": (3, 8, 8, 8), "added_time_ids": (3,)} | TEXT,
    ),
    "ControlNetModel": (
        CROSS_DOWN | {"conditioning_embedding_out_channels": (16, 32)},
        {"sample": (4, 16, 16), "controlnet_cond": (3, 32, 32)} | TEXT,
    ),
    "DiTTransformer2DModel": (
        HEADS | {"sample_size": 8},
        {"hidden_states": (4, 8, 8), "timestep": (), "class_labels": ()},
    ),
    "PixArtTransformer2DModel": (
        HEADS | {"sample_size": 8, "cross_attention_dim": 32, "caption_channels": 32},
        LATENTS,
    ),
    "SD3Transformer2DModel": (
        HEADS
        | {
            "in_channels": 4,
            "joint_attention_dim": 32,
            "caption_projection_dim": 32,
            "pooled_projection_dim": 8,
        },
        LATENTS | {"pooled_projections": (8,)},
    ),
    "FluxTransformer2DModel": (
        HEADS
        | {
            "num_single_layers": 1,
            "joint_attention_dim": 32,
            "pooled_projection_dim": 8,
            "axes_dims_rope": (4, 4, 8),
        },
        {"hidden_states": (16, 64), "pooled_projections": (8,), "img_ids": (16, 3), "txt_ids": (7, 3)} | TEXT,
    ),
    "SanaTransformer2DModel": (
        HEADS
        | {
            "in_channels": 4,
            "num_cross_attention_heads": 2,
            "cross_attention_head_dim": 16,
            "cross_attention_dim": 32,
            "caption_channels": 32,
        },
        LATENTS,
    ),
    "AuraFlowTransformer2DModel": (
        {
            "num_mmdit_layers": 1,
            "num_single_dit_layers": 1,
            "attention_head_dim": 16,
            "num_attention_heads": 2,
            "joint_attention_dim": 32,
            "caption_projection_dim": 32,
        },
        LATENTS,
    ),
    "WanTransformer3DModel": (HEADS | {"in_channels": 4, "text_dim": 32, "ffn_dim": 64}, VIDEO),
    "CogVideoXTransformer3DModel": (
        HEADS | {"in_channels": 4, "text_embed_dim": 32, "max_text_seq_length": 7},
        {"hidden_states": (3, 4, 8, 8)} | TEXT,
    ),
    "LatteTransformer3DModel": (
        HEADS
        | {
            "in_channels": 4,
            "sample_size": 8,
            "patch_size": 2,
            "cross_attention_dim": 32,
            "caption_channels": 32,
            "norm_type": "ada_norm_single",
            "video_length": 3,
        },
        VIDEO,
    ),
    "AutoencoderKL": (CODER, IMAGE),
    "VQModel": (CODER, IMAGE),
    "AutoencoderTiny": ({}, IMAGE),
    "AutoencoderDC": (
        {
            "encoder_block_types": ("ResBlock", "EfficientViTBlock"),
            "decoder_block_types": ("ResBlock", "EfficientViTBlock"),
            "encoder_block_out_channels": (32, 64),
            "decoder_block_out_channels": (32, 64),
            "encoder_layers_per_block": (1, 1),
            "decoder_layers_per_block": (1, 1),
            "encoder_qkv_multiscales": ((), (5,)),
            "decoder_qkv_multiscales": ((), (5,)),
        },
        IMAGE,
    ),
    "AutoencoderKLTemporalDecoder": (BLOCKS | {"down_block_types": ("DownEncoderBlock2D",) * 2}, IMAGE),
    "AutoencoderKLWan": ({"base_dim": 8, "num_res_blocks": 1}, CLIP),
    "AutoencoderKLCogVideoX": ({"block_out_channels": (32,) * 4, "layers_per_block": 1}, CLIP),
    "AutoencoderOobleck": (
        {"encoder_hidden_size": 12, "decoder_channels": 12, "decoder_input_channels": 6},
        {"sample": (2, 4096)},
    ),
}


def _inputs(shapes: dict[str, tuple[int, ...]], batch: int) -> dict[str, Tensor]:
    """An input with no axis but the batch is a step or a class."""
    return {
        name: torch.randn(batch, *shape) if shape else torch.randint(1000, (batch,))
        for name, shape in shapes.items()
    }


def _case(name: str) -> Case:
    options, shapes = MODELS[name]
    return batched_case(getattr(diffusers, name)(**options), partial(_inputs, shapes))


def suite() -> Suite:
    return {name: partial(_case, name) for name in MODELS}
