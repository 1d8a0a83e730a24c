"""The flags of `npuserve chat`, which are vLLM's where it has them."""

import argparse
import os
from contextlib import AbstractContextManager
from typing import Any

from npu_server.cli.chat.local import loaded
from npu_server.cli.chat.remote import connected
from npu_server.cli.chat.terminal import Answerer, converse, show
from npu_server.cli.flags import add_settings
from npu_server.settings import DEFAULT_MODELS, StartupError
from npu_server.settings.sources import flag, gather_settings

_SETTINGS = (
    *("revision", "quantization", "max_model_len", "threads"),
    *("chat_template", "cache_dir", "max_cache_gib"),
)
# One person chats, and wants the sampling that the model's makers recommend.
_FOR_ONE_PERSON = {"max_num_seqs": 1, "generation_config": "auto", "lazy": False}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", nargs="?", metavar="MODEL", help=f"a model to load (default: {DEFAULT_MODELS[0]})")
    add("--url", help="a running server to talk to; MODEL is then a name that it serves")
    add("--model-name", metavar="NAME", help="the same as MODEL")
    add("--api-key", dest="key", metavar="KEY", help="that server's key")
    add("--system-prompt", metavar="TEXT", help="the conversation's first message")
    add("-q", "--quick", metavar="TEXT", help="answer this one message, and exit")
    add("--temperature", type=float, metavar="T", help="0 always takes the likeliest token")
    add("--max-tokens", type=int, metavar="N", help="the longest answer")
    add_settings(parser, _SETTINGS)


def run(options: dict[str, Any]) -> None:
    system, quick = options.pop("system_prompt", None), options.pop("quick", None)
    opening = [{"role": "system", "content": system}] if system else []
    with _answerer(options) as answer:
        if quick is None:
            converse(answer, opening)
        else:
            show(answer([*opening, {"role": "user", "content": quick}]))


def _answerer(options: dict[str, Any]) -> AbstractContextManager[Answerer]:
    fields = {name: options.pop(name) for name in ("temperature", "max_tokens") if name in options}
    url, key = options.pop("url", None), options.pop("key", None)
    names = [options.pop(name) for name in ("model", "model_name") if name in options]
    if url is None and names and _is_server(names[0]):
        url = names.pop(0)
    if len(names) > 1:
        raise StartupError("Give MODEL or --model-name, and not both.")
    if url is not None:
        if options:
            raise StartupError(
                f"{flag(next(iter(options)))} is for a model that chat loads itself."
            )
        key = key or next(iter(os.environ.get("NPUSERVE_API_KEY", "").split()), None)
        return connected(url, key, names[0] if names else None, **fields)
    if key is not None:
        raise StartupError("--api-key needs --url.")
    model = {"model": names[0] if names else DEFAULT_MODELS[0], **_FOR_ONE_PERSON}
    # Variables that describe a server's models are not about this one.
    alone = {"models": [model], "served_model_name": [], "lora_modules": [], "models_dir": None}
    return loaded(gather_settings(options | alone), **fields)


def _is_server(word: str) -> bool:
    is_on_hub = word.startswith(("https://hf.co/", "https://huggingface.co/"))
    return word.startswith(("http://", "https://")) and not is_on_hub
