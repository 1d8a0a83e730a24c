"""The settings of `npuserve serve`. Each is a flag, a NPUSERVE_* variable and a key of --config."""

import json
import shlex
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    DirectoryPath,
    Field,
    FilePath,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

# The first is loaded at the start, and the others on demand.
DEFAULT_MODELS = [
    "ibm-granite/granite-4.0-350m",
    "openai/whisper-small",
    "sentence-transformers/all-MiniLM-L6-v2",
    "cross-encoder/ms-marco-MiniLM-L6-v2",
    "HuggingFaceTB/SmolLM2-360M-Instruct",
]

# A variable holds a list as the shell would: words, quoted where they hold a space.
_SPLIT = BeforeValidator(lambda value: shlex.split(value) if isinstance(value, str) else value)
# So that one model can opt out of a shared setting.
_NONE = BeforeValidator(lambda value: None if value == "none" else value)
# YAML reads a lone id as a number.
_AS_TEXT = BeforeValidator(lambda value: str(value) if isinstance(value, int) else value)
Words = Annotated[list[str], NoDecode, _SPLIT]
Seconds = Annotated[float, Field(gt=0, le=1e6)]
Origin = Annotated[str, Field(pattern=r"^(\*|[a-z][a-z+-]*://[^/\sA-Z]+)$")]
Keys = Annotated[
    list[Annotated[str, Field(pattern=r"^[!-~]+$")]],
    Field(min_length=1),
    BeforeValidator(lambda value: value.split() if isinstance(value, str) else value),
]


class StartupError(Exception):
    """A command cannot run with its settings. One line, with the cause and the remedy."""


class LoraModule(BaseModel):
    name: str
    path: str
    base_model_name: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _parse(cls, word: Any) -> Any:
        if not isinstance(word, str):
            return word
        if word.startswith("{"):
            return json.loads(word)
        name, _, path = word.partition("=")
        if not path:
            raise ValueError("it should be NAME=PATH")
        return {"name": name, "path": path}


class CompileSettings(BaseModel):
    """Mirrors `npu_engine.ModelConfig`, which takes seconds to import, and checks the values."""

    revision: Annotated[str | None, _NONE] = Field(
        None,
        description="the branch, tag or commit to download; for one model, write MODEL@REVISION",
    )
    npu: Literal["host", "atom", "rebel"] = Field(
        "host",
        description="host runs freely on this CPU; atom and rebel also run on it, within "
        "those NPUs' limits",
    )
    tensor_parallel_size: int = Field(
        1, description="how many NPU chips share one model, for memory and speed estimates"
    )
    model_impl: Literal["auto", "native", "transformers"] = Field(
        "auto",
        description="whose code defines the model: npuserve's (native) or transformers'; "
        "auto prefers native",
    )
    dtype: Literal["auto", "bfloat16", "float32"] = Field(
        "auto", description="the precision of the weights and the KV cache; auto means bfloat16"
    )
    quantization: Annotated[Literal["int8", "int4"] | None, _NONE] = Field(
        None,
        description="round the weights to 8 or 4 bits, which saves memory and time but "
        "costs some accuracy",
    )
    max_model_len: int | None = Field(
        None,
        description="the most tokens in a prompt and its answer together; by default, the "
        "model's limit, or less if memory is short",
    )
    max_num_seqs: int = Field(32, description="how many answers a model writes at once")
    block_size: int = Field(
        32, description="tokens in each block of the KV cache; an NPU has its own default"
    )
    num_kv_blocks: int | None = Field(
        None,
        description="the size of each model's KV cache, in blocks; by default, it depends "
        "on free memory",
    )
    prefill_chunk_size: int = Field(
        128, description="prompt tokens read in one step; fewer keep other streams smoother"
    )
    enable_lora: bool = Field(
        False, description="allow LoRA adapters; --lora-modules and --lora-dir turn this on"
    )
    max_loras: int = Field(8, description="how many adapters a model runs at once; more take turns")
    max_lora_rank: int = Field(16, description="the highest rank that an adapter may have")
    output_hidden_states: bool = Field(False, description="let /pooling give every layer's vectors")
    output_attentions: bool = Field(False, description="let /pooling give attention weights")


class ModelSettings(CompileSettings):
    device: Annotated[str | None, _NONE, _AS_TEXT] = Field(
        None, description="which NPU chips hold the model, as in 0,1; '0,1 image=2' moves a program"
    )
    enable_prompt_embeds: bool = Field(
        False, description="let completions send a prompt as vectors, in prompt_embeds"
    )
    enable_prefix_caching: bool = Field(
        True, description="skip the start of a prompt if an earlier one began the same way"
    )
    prefix_cache_dir: Annotated[str | None, _NONE] = Field(
        None, description="keep the prefix cache in this folder too; its files reveal prompts"
    )
    max_prefix_cache_gib: float = Field(
        10, gt=0, le=1e9, description="the most GiB to keep in --prefix-cache-dir"
    )
    kv_cache_dtype: Literal["auto", "int8"] = Field(
        "auto", description="int8 halves the memory of the KV cache, at some cost in accuracy"
    )
    speculative_ngram: bool = Field(
        False, description="speed up answers that repeat their prompt; the answers do not change"
    )
    speculative_model: Annotated[str | None, _NONE] = Field(
        None,
        description="speed up answers with a small model that guesses ahead; the answers "
        "do not change",
    )
    auto_truncate: bool = Field(
        False,
        description="cut texts that are too long to embed, rerank or classify, in place "
        "of an error",
    )
    allow_control_tokens: bool = Field(
        False,
        description="obey markers such as <|im_end|> in users' text; users can then forge "
        "a system message",
    )
    chat_template: Annotated[FilePath | None, _NONE] = Field(
        None, description="a Jinja file to use in place of the model's chat template"
    )
    generation_config: Literal["auto", "vllm"] = Field(
        "vllm",
        description="default sampling: auto uses the model's recommended values; vllm "
        "uses temperature 1",
    )
    lazy: bool = Field(False, description="load each model at its first request")
    idle_unload_seconds: Annotated[Seconds | None, _NONE] = Field(
        None, description="unload a model after this many seconds with no request"
    )


class ModelEntry(ModelSettings):
    """A model to serve. In a config file, it may have a name and settings of its own."""

    model_config = ConfigDict(extra="forbid")

    model: str
    name: str | None = Field(None, validation_alias=AliasChoices("served_model_name", "name"))

    @model_validator(mode="before")
    @classmethod
    def _parse(cls, entry: Any) -> Any:
        return {"model": entry} if isinstance(entry, str) else entry


class Limits(BaseModel):
    max_queued_requests: int = Field(
        1024, description="how many requests may wait for a model; more get status 429"
    )
    max_open_requests: int = Field(
        2048, gt=0, description="how many requests may be unfinished; more get status 429"
    )
    max_request_memory_mib: float = Field(
        2048,
        gt=0,
        le=1e9,
        description="the memory that all unfinished requests may use; more get status 429",
    )
    max_stored_responses_mib: float = Field(
        64, ge=0, le=1e9, description="memory for the chats that previous_response_id can name"
    )
    max_connections: int = Field(4096, gt=0, le=1_000_000, description="the most open connections")
    max_body_mib: float = Field(16, gt=0, le=1e6, description="the largest JSON body")
    max_json_depth: int = Field(128, gt=0, le=190, description="how deeply a body may nest")
    max_json_values: int = Field(
        1_100_000, gt=0, description="the most values and keys in a JSON body"
    )
    max_inputs: int = Field(
        2048, gt=0, le=2048, description="the most prompts or texts in one request"
    )
    max_n: int = Field(128, gt=0, le=1024, description="the most answers (n) to one prompt")
    max_stop_strings: int = Field(
        64, ge=0, le=64, description="the most stop strings in one request"
    )
    max_audio_megabytes: float = Field(200, gt=0, le=1e6, description="the largest audio file")
    max_audio_seconds: float = Field(14400, gt=0, description="the longest recording")
    max_images: int = Field(
        8, ge=0, description="the most images, or sounds to classify, in one request"
    )
    max_image_megabytes: float = Field(
        10, gt=0, le=1e6, description="the largest image file, or sound to classify"
    )
    max_image_pixels: int = Field(
        50_000_000, gt=0, le=80_000_000, description="the most pixels in an image"
    )
    allowed_media_domains: Words = Field([], description="hosts that images may be fetched from")
    max_unread_tokens: int = Field(
        8192, ge=256, description="end a stream whose client falls this many tokens behind"
    )
    request_timeout: Seconds = Field(3600, description="end any request after this many seconds")
    header_timeout: Seconds = Field(
        20, description="seconds that a client gets to send its headers"
    )
    stall_timeout: Seconds = Field(
        60, description="drop a client that sends or reads nothing for this many seconds"
    )


class AppSettings(Limits):
    api_key: Annotated[Keys | None, NoDecode] = Field(
        None, repr=False, description="a key that clients must send; repeat it for more"
    )
    allowed_origins: Annotated[list[Origin], NoDecode, _SPLIT] = Field(
        [],
        description="sites whose pages may call the API, such as https://example.com, or * for all",
    )
    metrics_prefix: str = Field(
        "npuserve_",
        pattern=r"^[a-zA-Z_][a-zA-Z0-9_:]*$",
        description="how metrics' names start; use 'vllm:' for dashboards made for vLLM",
    )


class Settings(BaseSettings, ModelSettings, AppSettings):
    model_config = SettingsConfigDict(env_prefix="NPUSERVE_", env_ignore_empty=True)

    models: Annotated[list[ModelEntry], NoDecode, _SPLIT, Field(min_length=1)] = Field(
        [ModelEntry(model=model) for model in DEFAULT_MODELS],
        description="hub ids, folders or artifacts",
    )
    models_dir: DirectoryPath | None = Field(
        None, description="offer the checkpoints, artifacts and GGUF files in this folder"
    )
    config: Path | None = Field(None, description="a YAML file of these settings, and of models")
    served_model_name: Words = Field(
        [], description="the names that requests use, one for each model, in order"
    )
    lora_modules: Annotated[list[LoraModule], NoDecode, _SPLIT] = Field(
        [], description="adapters to serve, each as NAME=PATH or as vLLM's JSON"
    )
    lora_dir: DirectoryPath | None = Field(
        None, description="let clients load adapters while the server runs, from this folder only"
    )
    host: str = Field(
        "127.0.0.1", description="the address to listen on; 0.0.0.0 lets other machines connect"
    )
    port: int = Field(8000, ge=0, le=65535, description="port to listen on; 0 picks a free one")
    threads: int | None = Field(
        None, description="how many threads compute; by default, one for each core"
    )
    executor: Literal["native", "reference"] = Field(
        "native",
        description="native is the fast C++ code; reference is slow PyTorch code for checking it",
    )
    cache_dir: str | None = Field(
        None, description="where compiled models are kept; by default, ~/.cache/npuserve"
    )
    max_cache_gib: float = Field(
        50,
        gt=0,
        description="the most GiB to keep in --cache-dir; models used longest ago are "
        "removed first",
    )
    profile: Path | None = Field(None, description="write a Perfetto trace to this file")
    runtime_timeout: Seconds = Field(
        300, description="exit if one step of a model is stuck for this many seconds"
    )
    drain_seconds: float = Field(
        30,
        ge=0,
        le=1e6,
        description="seconds that running requests get to finish when the server is told to stop",
    )
    replicas: int | None = Field(
        None, gt=0, description="run this many copies of the server, with Ray"
    )
    max_replicas: int | None = Field(
        None, gt=0, description="add replicas under load, up to this many"
    )
    ray_address: str | None = Field(
        None, description="join this Ray cluster, in place of starting one"
    )
    prefix_routing: bool = Field(
        True, description="send a request to the replica that has its prompt cached"
    )
    log_format: Literal["auto", "json", "text"] = Field(
        "auto", description="auto is text on a terminal, and otherwise JSON"
    )

    @property
    def uses_ray(self) -> bool:
        return bool(self.replicas or self.max_replicas or self.ray_address)

    def own_settings(self, entry: ModelEntry) -> dict[str, Any]:
        """Those that were stated. An entry's come first, but the shared context is still a cap."""
        stated: dict[str, Any] = {"include": set(ModelSettings.model_fields), "exclude_unset": True}
        own = self.model_dump(**stated) | entry.model_dump(**stated)
        if self.max_model_len is not None:
            own["max_model_len"] = min(own["max_model_len"], self.max_model_len)
        if self.lora_modules or self.lora_dir:
            own.setdefault("enable_lora", True)
        return own | {"turned_off": frozenset(n for n, v in own.items() if v is None or v is False)}
