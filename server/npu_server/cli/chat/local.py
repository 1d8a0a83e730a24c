"""Answers from a model in this process."""

import gc
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from npu_server.cli.chat.terminal import Answerer, Message, Reply
from npu_server.cli.display import showing_progress
from npu_server.http import logs
from npu_server.settings import Settings
from npu_server.startup import as_startup_errors, load_engine


@contextmanager
def loaded(settings: Settings, **fields: Any) -> Iterator[Answerer]:
    logs.configure("text")
    with showing_progress(settings) as listener:
        engine = load_engine(settings, listener)
    gc.enable()
    from npu_engine import SamplingParams

    def answer(messages: list[Message]) -> Reply:
        with as_startup_errors():
            parts: Any = engine.stream(model.conversation(messages), params)
            with closing(parts):
                for part in parts:
                    yield from (p for p in part.pieces if p.kind in ("reasoning", "content"))
                    if part.finish_reason == "length":
                        yield "cut", ""

    with engine:
        with as_startup_errors():  # What cannot chat is refused before anything is typed.
            model, params = engine.model(settings.models[0].model), SamplingParams(**fields)
            model.conversation([{"role": "user", "content": "Hello"}])
        yield answer
