"""One answer in the making: a sequence for the scheduler, its policy, and its output processor."""

from collections.abc import Iterable

from npu_engine.pipelines.decoding.sequence import DecodeJob, DecodeSequence
from npu_engine.pipelines.generate.beam_policy import BeamPolicy
from npu_engine.pipelines.generate.policy import GenerationPolicy
from npu_engine.pipelines.results import BYTES_PER_LOGPROB, Completion
from npu_engine.text.grammars.matcher import TimeBudget

_LEAST_BYTES, _BYTES_PER_TOKEN = 4096, 32


class Request(DecodeJob):
    """Made by `TextModel.request`."""

    def __init__(
        self, model: str, sequence: DecodeSequence[GenerationPolicy], unenforced: frozenset[str]
    ) -> None:
        self.unenforced = unenforced  # Its settings and schemas' keywords that are passed over.
        self.model, self.sequences = model, [sequence]
        self._sequence, self._policy = sequence, sequence.policy
        self._output = sequence.policy.output
        self._beams = self._policy if isinstance(self._policy, BeamPolicy) else None
        self.params = self._beams.asked if self._beams else self._policy.params
        self.seed = self._policy.seed
        self.max_tokens, self.adapter = self._policy.max_tokens, sequence.adapter
        self.prompt_tokens = sequence.num_prompt_tokens
        self.prompt_logprobs = self._policy.prompt_logprobs
        self.tokens = sequence.tokens  # The decoder's: its prompt, and then the answer so far.
        self.answer_start = len(sequence.tokens)
        scored = len(self.unscored_prompt) * ((self.params.prompt_logprobs or 0) + 1)
        self.nbytes = (
            _LEAST_BYTES + _BYTES_PER_TOKEN * self.prompt_tokens + BYTES_PER_LOGPROB * scored
        )

    @property
    def generated(self) -> int:
        return (self._beams or self._sequence).num_generated

    @property
    def num_answers(self) -> int:
        """A beam search may have several. All but the best come as its `runners_up`."""
        return self._beams.num_answers if self._beams else 1

    @num_answers.setter
    def num_answers(self, count: int) -> None:
        assert self._beams is not None
        self._beams.num_answers = count

    @property
    def cached_tokens(self) -> int | None:
        """Of its prompt, those that the prefix cache supplied. None until it has been admitted."""
        return self._sequence.num_cached

    @property
    def reasoning_tokens(self) -> int:
        return self._output.reasoning_tokens

    @property
    def met_stop_string(self) -> bool:
        return self.stop_string is not None

    @property
    def stop_string(self) -> str | None:
        """The one that ended it, if any did."""
        return self._output.stop_string

    @property
    def unscored_prompt(self) -> range:
        """The positions whose next token is in the prompt, and still needs its logprob."""
        return range(len(self.prompt_logprobs), self._policy.num_to_score)

    def visible_bytes(self, token: int, index: int | None = None) -> bytes:
        """What a generated token adds to the text, at that index of the answer."""
        return self._output.visible_bytes(token, index)

    def take_part(self, is_last: bool) -> Completion | None:
        return self._output.take_part() if is_last or not self._beams else None


def share_grammar_time(requests: Iterable[Request]) -> None:
    """For those that are submitted together, or `n` would multiply what a slow grammar takes."""
    budget = TimeBudget()
    for request in requests:
        request._policy.grammar_time = budget
