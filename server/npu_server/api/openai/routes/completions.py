"""/v1/completions"""

import base64
import codecs
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from fastapi import APIRouter

from npu_engine import (
    Completion,
    InvalidRequestError,
    PromptEmbeds,
    Request,
    SamplingParams,
    TextModel,
    TokenLogprob,
)
from npu_server.api.bridge import BridgeDependency
from npu_server.api.openai.leasing import with_model
from npu_server.api.openai.replies import Answer, Reply
from npu_server.api.openai.schemas.common import EVENT_STREAM, Usage, reportable
from npu_server.api.openai.schemas.completions import (
    DEFAULT_MAX_TOKENS,
    CompletionBody,
    CompletionChoice,
    CompletionLogprobs,
    CompletionReply,
)
from npu_server.api.openai.schemas.generation import MAX_CHOICES
from npu_server.http.errors import naming
from npu_server.http.json_bodies import JsonRoute

router = APIRouter(route_class=JsonRoute)


@router.post("/v1/completions", response_model=CompletionReply, responses=EVENT_STREAM)
@with_model("generate")
def create_completion(body: CompletionBody, bridge: BridgeDependency) -> Reply:
    """Continue one or more prompts."""
    queueing = body.queueing(bridge.limits)
    with naming(body.field_names):
        return Reply(bridge, queueing, CompletionAnswer(body, bridge.engine.model(body.model)))


@dataclass(frozen=True)
class Echo:
    text: str
    offsets: list[int]  # Where each prompt token starts in the text.


class CompletionAnswer(Answer):
    def __init__(self, body: CompletionBody, model: TextModel) -> None:
        super().__init__(body, model, "cmpl")
        if len(body.prompts) * body.choices_per_prompt > MAX_CHOICES:
            raise InvalidRequestError(f"Prompts times n must be at most {MAX_CHOICES}.", "prompt")
        default_limit = None if model.recommends("max_tokens") else DEFAULT_MAX_TOKENS
        params = body.sampling_params(
            max_tokens=body.token_limit(body.max_tokens, default_limit),
            logprobs=body.logprobs,
            prompt_logprobs=body.logprobs if body.echo else None,
            **body.search(model.recommends("num_beams")),
        )
        add_special_tokens = body.add_special_tokens is not False
        if body.suffix:
            params = for_infill(params, model)
        self.requests = []
        self._writers: list[ChoiceWriter] = []
        for prompt in body.prompts:
            given = (
                _embeds_of(str(prompt)) if body.prompt_embeds else _tokens_of(prompt, body, model)
            )
            requests = model.requests(given, params, body.choices_per_prompt)
            echo = None
            if body.echo and isinstance(prompt, str):
                echo = Echo(prompt, model.tokenizer.offsets_in(prompt, add_special_tokens))
            elif body.echo:
                echo = Echo(*model.tokenizer.spell_out(requests[0].tokens))
            self.requests += requests
            self._writers += [
                ChoiceWriter(model, each, echo)
                for each in requests
                for _ in range(each.num_answers)
            ]

    @property
    def requests_per_prompt(self) -> int:
        return self.options.choices_per_prompt // self.requests[0].num_answers

    def whole(self, completions: Sequence[Completion]) -> CompletionReply:
        choices = [choice for each in enumerate(completions) for choice in self._choices(*each)]
        return self._reply(choices, self.usage())

    def chunks(self, index: int, part: Completion) -> Iterator[CompletionReply]:
        return (self._reply([choice]) for choice in self._choices(index, part))

    def last_chunks(self) -> Iterator[CompletionReply]:
        if self.options.wants_usage:
            yield self._reply([], self.usage())

    def _reply(
        self, choices: list[CompletionChoice], usage: Usage | None = None
    ) -> CompletionReply:
        return {**self.envelope, "object": "text_completion", "choices": choices, "usage": usage}

    def _choices(self, index: int, part: Completion) -> Iterator[CompletionChoice]:
        """Those of the request at that index: one, or a beam search's best."""
        first = index * self.requests[index].num_answers
        return (self._choice(*each) for each in enumerate([part, *part.runners_up], first))

    def _choice(self, index: int, part: Completion) -> CompletionChoice:
        text, logprobs = self._writers[index].write(part)
        choice: CompletionChoice = {
            "index": index,
            "text": text,
            "logprobs": logprobs,
            "finish_reason": part.finish_reason,
        }
        if self.options.return_token_ids:
            choice["token_ids"] = part.token_ids
        return choice


def for_infill(params: SamplingParams, model: TextModel) -> SamplingParams:
    ends = [] if params.ignore_eos else model.infill_end_tokens
    return replace(params, stop_token_ids=[*params.stop_token_ids, *ends])


def _embeds_of(text: str) -> PromptEmbeds:
    try:
        data = base64.b64decode(text)
    except ValueError as error:
        raise InvalidRequestError("prompt_embeds is not valid base64.", "prompt_embeds") from error
    return PromptEmbeds.read(data)


def _tokens_of(prompt: str | list[int], body: CompletionBody, model: TextModel) -> list[int]:
    add_special_tokens = body.add_special_tokens is not False
    if not body.suffix:
        return model.encode(prompt, add_special_tokens) if isinstance(prompt, str) else prompt
    if body.echo or not add_special_tokens or not isinstance(prompt, str):
        message = "suffix needs a prompt of text, with special tokens and with no echo."
        raise InvalidRequestError(message, "suffix")
    return model.encode_infill(prompt, body.suffix)


class ChoiceWriter:
    """Renders one choice's parts in order: the echo goes before the first, and offsets run on."""

    def __init__(self, model: TextModel, request: Request, echo: Echo | None) -> None:
        self._label = model.tokenizer.token_label
        self._request = request
        self._echo = echo
        self._offset = len(echo.text) if echo else 0
        self._written = 0
        self._characters = codecs.getincrementaldecoder("utf-8")("replace")

    def write(self, part: Completion) -> tuple[str, CompletionLogprobs | None]:
        echo, self._echo = self._echo, None
        text = echo.text + part.text if echo else part.text
        if self._request.params.logprobs is None:
            return text, None

        offsets = list(echo.offsets) if echo else []
        for token in part.token_ids:
            offsets.append(self._offset)
            visible = self._request.visible_bytes(token, self._written)
            self._offset += len(self._characters.decode(visible))
            self._written += 1
        unscored = self._request.tokens[:1] if echo else []  # Nothing predicts the first token.
        scored = part.prompt_logprobs + part.logprobs
        return text, {
            "tokens": [self._label(token) for token in unscored + [e.token_id for e in scored]],
            "token_logprobs": [*(None for _ in unscored), *(reportable(e.logprob) for e in scored)],
            "top_logprobs": [*(None for _ in unscored), *map(self._top, scored)],
            "text_offset": offsets,
        }

    def _top(self, entry: TokenLogprob) -> dict[str, float]:
        """The best tokens, and the chosen one. Of two that are spelled alike, the better stays."""
        top: dict[str, float] = {}
        for token, logprob in [*entry.top, (entry.token_id, entry.logprob)]:
            top.setdefault(self._label(token), reportable(logprob))
        return top
