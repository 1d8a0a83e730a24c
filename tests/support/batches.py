"""Runs several requests on an engine at once, or scripts what they write."""

import queue
from dataclasses import replace

from npu_engine import Completion
from npu_engine.pipelines.generate.policy import GenerationPolicy

DECIDE = GenerationPolicy.decide


def run_together(engine, requests):
    """They are queued in one call, so they are sure to share steps."""
    steps = queue.SimpleQueue()
    engine.submit(requests, steps.put)
    parts = {request: [] for request in requests}
    while not all(each and each[-1].is_last for each in parts.values()):
        for request, part in steps.get(timeout=120):
            parts[request].append(part)
    return [Completion.join(each) for each in parts.values()]


def force_answers(monkeypatch, tokens):
    """Every answer takes these tokens. A grammar still has to accept each of them."""

    def decide(policy, sample):
        token = tokens[policy.max_tokens - policy._tokens_left]
        return DECIDE(policy, replace(sample, token=token))

    monkeypatch.setattr(GenerationPolicy, "decide", decide)
