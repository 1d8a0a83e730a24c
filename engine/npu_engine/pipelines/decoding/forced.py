"""Runs given tokens through a decoder, first as a prompt and then a step at a time."""

from npu_engine.device.arrays import Array
from npu_engine.pipelines.decoding.params import SamplingParams
from npu_engine.pipelines.decoding.policy import Continue, Decision, Finish, Sample
from npu_engine.pipelines.decoding.sampler import SamplingPolicy
from npu_engine.pipelines.decoding.sequence import DecodeJob, DecodeSequence
from npu_engine.runtime.job import Worker


def forced_logits(worker: Worker, tokens: list[int], num_prompt_tokens: int) -> list[Array]:
    """At the prompt's last token, and at each one after it. The worker must have no other job."""
    policy, job = _Forcing(tokens[num_prompt_tokens:]), DecodeJob()
    job.sequences = [DecodeSequence(tokens[:num_prompt_tokens], policy)]
    worker.add(job)
    while not (updates := worker.step(lambda: None)):
        pass
    if error := updates[0][1].error:
        raise error
    return policy.logits


class _Forcing(SamplingPolicy):
    params, seed = SamplingParams(temperature=0), 0
    wanted_outputs = ("logits",)

    def __init__(self, tokens: list[int]) -> None:
        self._tokens = tokens
        self.logits: list[Array] = []

    def decide(self, sample: Sample) -> Decision:
        self.logits.append(sample.outputs["logits"])
        return Continue(self._tokens.pop(0)) if self._tokens else Finish()
