"""What adapter_config.json means for inference, and which of its options cannot be matched."""

import math
from typing import Annotated, Any

import regex
from pydantic import BaseModel, Field, FiniteFloat, model_validator

# Each changes what the adapter computes, if it is set at all.
_UNSUPPORTED = (
    "alora_invocation_tokens",
    "arrow_config",
    "kasa_config",
    "layer_replication",
    "lora_bias",
    "lora_ga_config",
    "modules_to_save",
    "target_parameters",
    "trainable_token_indices",
    "use_bdlora",
    "use_dora",
    "use_qalora",
)
# These leave the base weights as they are, unlike PiSSA, OLoRA, LoftQ, CorDA and the like.
_PLAIN_INITIALIZATIONS = (None, True, False, "gaussian", "eva", "orthogonal", "mica", "nora")
_MATCH_SECONDS = 0.2

_Rank = Annotated[int, Field(gt=0, le=1 << 20)]


class PeftConfig(BaseModel):
    r: _Rank = 8
    lora_alpha: FiniteFloat = 8
    use_rslora: bool = False
    rank_pattern: Annotated[dict[str, _Rank], Field(max_length=4096)] = {}
    alpha_pattern: Annotated[dict[str, FiniteFloat], Field(max_length=4096)] = {}

    @model_validator(mode="before")
    @classmethod
    def _refuse_what_cannot_be_matched(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        allowed: dict[str, tuple[object, ...]] = {
            "peft_type": (None, "LORA"),
            "bias": (None, "none"),
            "init_lora_weights": _PLAIN_INITIALIZATIONS,
            **dict.fromkeys(_UNSUPPORTED, (None, False, [], {})),
        }
        for name, values in allowed.items():
            if fields.get(name) not in values:
                raise ValueError(f"{name} = {fields[name]!r:.100} is not supported")
        return {name: value for name, value in fields.items() if value is not None}

    def rank_and_scale(self, module: str) -> tuple[int, float]:
        rank = self.rank_pattern.get(_first_match(self.rank_pattern, module), self.r)
        alpha = self.alpha_pattern.get(_first_match(self.alpha_pattern, module), self.lora_alpha)
        return rank, alpha / (math.sqrt(rank) if self.use_rslora else rank)


def _first_match(patterns: dict[str, Any], module: str) -> str:
    """As in PEFT, a key is a regular expression for the end of a module's name."""
    for key in patterns:
        try:
            if regex.fullmatch(rf"(.*\.)?({key})", module, timeout=_MATCH_SECONDS):
                return key
        except (regex.error, TimeoutError) as error:
            raise ValueError(f"the pattern {key!r:.100} cannot be matched ({error})") from error
    return module
