"""/infill, with llama.cpp's body."""

import re
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, ClassVar, Literal

from fastapi import APIRouter
from pydantic import Field
from typing_extensions import TypedDict

from npu_engine import Completion, TextModel
from npu_server.api.bridge import BridgeDependency
from npu_server.api.openai.leasing import with_model
from npu_server.api.openai.replies import Answer, Json, Reply, within_context
from npu_server.api.openai.routes.completions import for_infill
from npu_server.api.openai.schemas.common import EVENT_STREAM, Body
from npu_server.api.openai.schemas.generation import GenerationBody
from npu_server.http.dialects import LLAMA_CPP
from npu_server.http.errors import naming
from npu_server.http.json_bodies import JsonRoute

router = APIRouter(route_class=JsonRoute)

_TAKEN_HERE = ("n_indent", "samplers", "t_max_predict_ms")


class ExtraFile(Body):
    filename: str | None = None
    text: str


class InfillBody(GenerationBody):
    unsupported: ClassVar[Mapping[str, tuple[object, ...]]] = {
        **{
            name: inert
            for name, inert in GenerationBody.unsupported.items()
            if name not in _TAKEN_HERE
        },
        "best_of": (1,),
        "n": (1,),
        "return_token_ids": (False,),
        "return_tokens": (False,),
    }

    input_prefix: str
    input_suffix: str
    input_extra: Annotated[list[ExtraFile], Field(fail_fast=True)] | None = None
    prompt: str | None = Field(None, description="The end of the prefix: the cursor's line.")
    n_indent: int | None = Field(None, description="Stop at a line that is indented by less.")
    t_max_predict_ms: int | None = Field(None, description="After this long, stop at a new line.")
    samplers: Annotated[list[str], Field(max_length=32)] | None = Field(
        None, description="Editors send it. It is not followed, and `x-unenforced` says so."
    )

    @property
    def unenforced(self) -> set[str]:
        return {"samplers"} if self.samplers else set()


class InfillReply(TypedDict):
    content: str
    stop: Literal[True]
    model: str
    stop_type: Literal["eos", "limit", "word"]
    stopping_word: str
    truncated: Literal[False]
    tokens_evaluated: int
    tokens_cached: int
    tokens_predicted: int
    timings: dict[str, float]


@router.post("/infill", response_model=InfillReply, responses=EVENT_STREAM)
@with_model("generate")
def infill(body: InfillBody, bridge: BridgeDependency) -> Reply:
    """Write what lies between two texts."""
    queueing = body.queueing(bridge.limits)
    with naming({"prompt": "input_prefix", "suffix": "input_suffix", **body.field_names}):
        return Reply(bridge, queueing, InfillAnswer(body, bridge.engine.model(body.model)))


class InfillAnswer(Answer):
    dialect = LLAMA_CPP

    def __init__(self, body: InfillBody, model: TextModel) -> None:
        super().__init__(body, model, "infill")
        params = for_infill(
            body.sampling_params(max_tokens=body.token_limit(body.max_tokens)), model
        )
        files = [(each.filename or "", each.text) for each in body.input_extra or ()]
        tokens = model.encode_infill(
            body.input_prefix + (body.prompt or ""), body.input_suffix, files
        )
        self.requests = [model.request(tokens, within_context(params, model, len(tokens)))]
        self._body, self._was_limited = body, False
        self._held = ""  # A line's start, until it shows how far the line is indented.

    def receive(self, part: Completion) -> Completion:
        part = super().receive(part)
        text, self._held = self._held + part.text, ""
        allowed = (self._body.t_max_predict_ms or 0) / 1000
        is_late = 0 < allowed < time.monotonic() - (self.first_part_at or 0)
        for line in re.finditer(r"\n([ \t]*)([^\r\n]?)", text):
            if is_late or (line[2] and len(line[1]) < (self._body.n_indent or 0)):
                self.is_cut_short = self._was_limited = True
                return replace(part, text=text[: line.start()], finish_reason="length")
            if line.end() == len(text) and not (line[2] or part.is_last):
                text, self._held = text[: line.start()], line[0]
        self._was_limited = part.finish_reason == "length"
        return replace(part, text=text)

    def whole(self, completions: Sequence[Completion]) -> InfillReply:
        return self._reply(completions[0].text)

    def chunks(self, index: int, part: Completion) -> Iterator[Json]:
        if part.text:
            yield {"content": part.text, "stop": False}

    def last_chunks(self) -> Iterator[InfillReply]:
        yield self._reply("")

    def _reply(self, content: str) -> InfillReply:
        (request,) = self.requests
        cached, word = request.cached_tokens or 0, request.stop_string
        counts = {"prompt": request.prompt_tokens - cached, "predicted": request.generated}
        timings: dict[str, float] = {}
        for (name, count), seconds in zip(counts.items(), self.seconds_spent(), strict=True):
            timings |= {f"{name}_n": count, f"{name}_ms": 1000 * seconds}
            timings[f"{name}_per_second"] = count / seconds if seconds else 0
        return {
            "content": content,
            "stop": True,
            "model": self.envelope["model"],
            "stop_type": "limit" if self._was_limited else "word" if word else "eos",
            "stopping_word": word or "",
            "truncated": False,
            "tokens_evaluated": request.prompt_tokens,
            "tokens_cached": cached,
            "tokens_predicted": request.generated,
            "timings": timings,
        }
