"""The vision, audio and multimodal architectures in `transformers`, shrunk, with a dynamic batch.

One that these settings cannot shrink or feed, or that PyTorch cannot export, is left out.
"""

import inspect
from functools import partial
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers.models.auto import modeling_auto

from architectures import MOST_PARAMETERS, SMALL
from case import Case, Suite
from sweep import batched_case

MEDIA = ("pixel_values", "pixel_values_videos", "input_values", "input_features")
SIZES = {key: size for size, keys in SMALL.items() for key in keys.split()} | {
    "encoder_attention_heads": 4,
    "decoder_attention_heads": 4,
    "depth": 2,
    "max_source_positions": 50,
    "num_queries": 10,
}
#: The token that stands for a part of a picture.
IMAGE_TOKEN = 3


def _shrunk(config: Any) -> Any:
    """Gives the settings that make `config` small, in the form that its constructor takes."""
    own = vars(config)
    has_stages = isinstance(own.get("depths"), list | tuple)
    options = {key: size for key, size in SIZES.items() if type(own.get(key)) is int and not has_stages}
    if has_stages and all(type(depth) is int for depth in own["depths"]):
        options["depths"] = [min(depth, 2) for depth in own["depths"]]
    elif type(own.get("patch_size")) is int and type(own.get("image_size")) is int:
        options["image_size"] = 4 * own["patch_size"]
    for key, value in own.items():
        if isinstance(value, transformers.PreTrainedConfig):
            options[key] = type(value)(**_shrunk(value))
        elif key in ("image_token_id", "image_token_index"):
            options[key] = IMAGE_TOKEN
    return options | ({"use_cache": False} if "use_cache" in own else {})


def _setting(config: Any, names: str, default: Any) -> Any:
    configs = [getattr(config, "vision_config", None), getattr(config, "audio_config", None), config]
    found = (getattr(each, name, None) for each in configs for name in names.split())
    return next((value for value in found if value is not None), default)


def _layouts(name: str, config: Any) -> list[list[int]]:
    """The shapes, without the batch, that models take under this name."""
    side = _setting(config, "image_size", 128)
    picture = [_setting(config, "num_channels", 3), *([side, side] if isinstance(side, int) else side)]
    video = [_setting(config, "num_frames frames_per_clip", 2), *picture]
    bands = _setting(config, "num_mel_bins feature_projection_input_dim input_feat_per_channel", 80)
    return {
        "pixel_values": [picture, video],
        "pixel_values_videos": [video],
        "input_values": [[4000], [1, 4000], [_setting(config, "max_length", 100), bands]],
        "input_features": [[bands, 100], [100, bands]],
    }[name]


def _inputs(model: Any, name: str, layout: list[int], batch: int) -> dict[str, Tensor]:
    parameters = inspect.signature(model.forward).parameters
    inputs = {name: torch.randn(batch, *layout)}
    if "input_ids" in parameters:
        inputs["input_ids"] = torch.randint(5, 30, (batch, 7))
    if "input_ids" in inputs and getattr(model.config, "image_token_id", None) == IMAGE_TOKEN:
        features = model.get_image_features(inputs[name][:1], return_dict=True).pooler_output[0]
        slots = torch.full((batch, features.shape[:-1].numel()), IMAGE_TOKEN)
        inputs["input_ids"] = torch.cat([slots, inputs["input_ids"]], 1)
    if "decoder_input_ids" in parameters:
        inputs["decoder_input_ids"] = torch.randint(5, 30, (batch, 5))
    return inputs


def _case(kind: str) -> Case:
    config = transformers.AutoConfig.for_model(kind, **_shrunk(transformers.AutoConfig.for_model(kind)))
    with torch.device("meta"):
        if transformers.AutoModel.from_config(config).num_parameters() > MOST_PARAMETERS:
            raise ValueError("it did not shrink")
    model = transformers.AutoModel.from_config(config).float().eval()
    name = next(name for name in MEDIA if name in inspect.signature(model.forward).parameters)
    *others, last = _layouts(name, config)
    for layout in others:
        try:
            return batched_case(model, partial(_inputs, model, name, layout))
        except Exception:
            continue
    return batched_case(model, partial(_inputs, model, name, last))


def _takes_media(class_name: Any) -> bool:
    try:
        return not {*MEDIA}.isdisjoint(
            inspect.signature(getattr(transformers, class_name).forward).parameters
        )
    except (AttributeError, ImportError, TypeError):
        return False


def suite() -> Suite:
    kinds = sorted(kind for kind, name in modeling_auto.MODEL_MAPPING_NAMES.items() if _takes_media(name))
    return {kind: partial(_case, kind) for kind in kinds}
