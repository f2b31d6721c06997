"""The options of transformers' `generate` that an engine cannot honour."""

from collections.abc import Mapping
from typing import Any

from .._base.errors import InputError

_MORE_THAN_LOGITS = "needs more than the last logits, which are all that an engine gives"
#: Each option, with the values that leave it off and the reason.
_UNAVAILABLE = {
    "assistant_early_exit": ((), _MORE_THAN_LOGITS),
    "assistant_model": ((), _MORE_THAN_LOGITS),
    "dola_layers": ((), _MORE_THAN_LOGITS),
    "no_speech_threshold": ((), _MORE_THAN_LOGITS),
    "output_attentions": ((False,), _MORE_THAN_LOGITS),
    "output_hidden_states": ((False,), _MORE_THAN_LOGITS),
    "penalty_alpha": ((0,), _MORE_THAN_LOGITS),
    "prompt_lookup_num_tokens": ((), _MORE_THAN_LOGITS),
    "return_token_timestamps": ((False,), _MORE_THAN_LOGITS),
    "guidance_scale": ((1,), "runs the model on a second text, with a cache of transformers' own"),
    "prefill_chunk_size": ((), "needs a cache of transformers' own, and the engine has its own"),
    "cache": ((), "is a cache of transformers' own, and the engine has its own"),
    "past_key_values": ((), "is a cache of transformers' own, and the engine has its own"),
    "cache_position": ((), "cannot be set, since the engine counts positions itself"),
    "inputs_embeds": ((), "cannot be passed, since the engine takes token ids"),
    "decoder_inputs_embeds": ((), "cannot be passed, since the engine takes token ids"),
    "encoder_outputs": ((), "cannot be passed, since the engine runs its own encoder"),
}
#: In a configuration, these have no effect unless `return_dict_in_generate` is set.
_OUTPUTS = ("output_attentions", "output_hidden_states")


def check(configured: Mapping[str, Any], given: Mapping[str, Any]) -> None:
    """`configured` is a `GenerationConfig` as a dict, and `given` are the keywords of a call."""
    options = {**configured, **given}
    for name, (harmless, reason) in _UNAVAILABLE.items():
        value = options.get(name)
        is_idle = name in _OUTPUTS and name not in given and not options.get("return_dict_in_generate")
        if value is not None and not is_idle and not (isinstance(value, int | float) and value in harmless):
            where = "" if name in given else " of the `generation_config`"
            raise InputError(f"`{name}`{where} {reason}")
