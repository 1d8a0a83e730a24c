"""Mistral: Llama with an optional sliding window in every layer."""

from functools import partial

from npu_engine.models.families.llama import MODULES, like_llama
from npu_engine.models.family import Family

MISTRAL = Family(partial(like_llama, sliding=True), MODULES)
