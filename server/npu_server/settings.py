"""The settings of `npuserve serve`. Each is a flag and, below that, an NPUSERVE_* variable."""

import shlex
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, Field
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

DEFAULT_MODELS = ["HuggingFaceTB/SmolLM2-360M-Instruct"]

# A variable holds a list as the shell would: words, quoted where they hold a space.
Words = Annotated[
    list[str], NoDecode, BeforeValidator(lambda v: shlex.split(v) if isinstance(v, str) else v)
]


class ModelSettings(BaseModel):
    """Mirrors `npu_engine.ModelConfig`, which takes seconds to import, and checks the values."""

    dtype: Literal["auto", "bfloat16", "float32"] = Field(
        "auto", description="precision of weights and KV; auto is bfloat16"
    )
    quantization: Literal["int8", "int4"] | None = Field(
        None, description="quantize the weights while loading"
    )
    max_model_len: int | None = Field(None, description="a cap on each model's context, in tokens")
    max_num_seqs: int = Field(32, description="sequences that a model runs at once")
    block_size: int = Field(32, description="tokens in a KV block, a multiple of 16")
    num_kv_blocks: int | None = Field(
        None, description="blocks in each model's KV pool; by default, sized to free memory"
    )
    prefill_chunk_size: int = Field(128, description="prompt tokens computed in one turn")
    enable_prefix_caching: bool = Field(True, description="reuse the KV of shared prefixes")
    speculative_ngram: bool = Field(
        False, description="draft tokens from earlier text; the output does not change"
    )


class Settings(BaseSettings, ModelSettings):
    model_config = SettingsConfigDict(env_prefix="NPUSERVE_", env_ignore_empty=True)

    models: Words = Field(DEFAULT_MODELS, description="hub ids or folders")
    served_model_name: Words = Field([], description="a name for each model, in order")
    host: str = Field("127.0.0.1", description="address to listen on")
    port: int = Field(8000, ge=0, le=65535, description="port to listen on; 0 picks a free one")
    threads: int | None = Field(None, description="compute threads; by default, one a usable core")
    executor: Literal["native", "reference"] = Field(
        "native", description="the C++ core, or the slow PyTorch definitions that check it"
    )
    max_queued_requests: int = Field(1024, description="waiting requests before a 429")
    cache_dir: str | None = Field(
        None, description="where compiled models are kept; by default, ~/.cache/npuserve"
    )
