"""The settings that a sampling head takes for each row, and the tokens that it gives."""

from collections.abc import Sequence

import numpy as np

from npu_engine.device.arrays import Array
from npu_engine.device.ops.sampling import UNADJUSTED
from npu_engine.device.runtime import LoadedProgram
from npu_engine.pipelines.decoding.params import SamplingParams
from npu_engine.pipelines.decoding.policy import Policy, Sample
from npu_engine.pipelines.decoding.sequence import Row
from npu_engine.pipelines.results import TokenLogprob

_NOT_FORCED = -1


class SamplingPolicy(Policy):
    """The policy of a sequence whose tokens are sampled. Its settings change only on a restart."""

    params: SamplingParams
    seed: int
    adjustment = UNADJUSTED  # Or ADJUSTED or MASKED, as the `sample` op defines them.

    def logit_adjustments(self, tokens: list[int], num_drafted: int) -> dict[str, Array]:
        """Unless UNADJUSTED: its masks and biases, after a row's tokens and that many drafted."""
        return {}


class HeadIO:
    """A head that takes no settings and samples nothing. Policies read its outputs by name."""

    def write_settings(self, program: LoadedProgram, rows: Sequence[Row]) -> None:
        """The inputs that stay the same while the rows' sequences decode."""

    def write_adjustments(self, program: LoadedProgram, rows: Sequence[Row]) -> None:
        """The inputs that change with each token."""

    def read(self, program: LoadedProgram, rows: Sequence[Row]) -> list[Sample]:
        return [Sample() for _ in rows]


class Sampler(HeadIO):
    """A row inside a prompt is only scored: it is forced to take the prompt's next token."""

    def write_settings(self, program: LoadedProgram, rows: Sequence[Row]) -> None:
        policies: list[SamplingPolicy] = [row.sequence.policy for row in rows]
        integers = {
            "forced": [_forced_token(row) for row in rows],
            "top_k": [min(each.params.top_k, 2**31 - 1) for each in policies],
            "adjusted": [_adjustment(row) for row in rows],
            "scored": [_num_logprobs(row) is not None for row in rows],
        }
        for name, values in integers.items():
            program.write(name, np.array(values, np.int32))
        for name in ("temperature", "top_p", "min_p", "repetition_penalty"):
            floats = [getattr(each.params, name) for each in policies]
            program.write(name, np.array(floats, np.float32))
        program.write("seed", np.array([each.seed for each in policies], np.int64))

    def write_adjustments(self, program: LoadedProgram, rows: Sequence[Row]) -> None:
        for index, row in enumerate(rows):
            if _adjustment(row) != UNADJUSTED:
                policy, tokens = row.sequence.policy, row.sequence.tokens
                num_drafted = row.position + 1 - len(tokens)
                for name, values in policy.logit_adjustments(tokens, num_drafted).items():
                    program.write(name, values, index)

    def read(self, program: LoadedProgram, rows: Sequence[Row]) -> list[Sample]:
        tokens = program.read("chosen")[: len(rows)].tolist()
        is_finite = program.read("is_finite")[: len(rows)].tolist()
        return [
            Sample(token, _read_logprob(program, index, token, _num_logprobs(row)), bool(finite))
            for index, (row, token, finite) in enumerate(zip(rows, tokens, is_finite, strict=True))
        ]


def _is_in_prompt(row: Row) -> bool:
    return row.position + 1 < len(row.sequence.tokens)


def _forced_token(row: Row) -> int:
    return row.sequence.tokens[row.position + 1] if _is_in_prompt(row) else _NOT_FORCED


def _adjustment(row: Row) -> int:
    policy: SamplingPolicy = row.sequence.policy
    return UNADJUSTED if policy.adjustment and _is_in_prompt(row) else policy.adjustment


def _num_logprobs(row: Row) -> int | None:
    params: SamplingParams = row.sequence.policy.params
    return params.prompt_logprobs if _is_in_prompt(row) else params.logprobs


def _read_logprob(
    program: LoadedProgram, row: int, token: int, count: int | None
) -> TokenLogprob | None:
    if count is None:
        return None
    ids, values = (program.read(name)[row, :count].tolist() for name in ("top_ids", "top"))
    logprob = float(program.read("logprob")[row])
    return TokenLogprob(token, logprob, list(zip(ids, values, strict=True)))
