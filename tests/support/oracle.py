"""What transformers computes, in float32, and how far the engine is from it."""

import random

import torch
import transformers

from npu_engine import SamplingParams
from tests.support.checkpoints import VOCAB_SIZE

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def load_oracle(model):
    (architecture,) = transformers.AutoConfig.from_pretrained(model).architectures
    return (
        getattr(transformers, architecture)
        .from_pretrained(
            model, dtype=torch.float32, attn_implementation="eager", experts_implementation="eager"
        )
        .eval()
    )


def oracle_logprobs(oracle, tokens):
    """Of each token but the first."""
    ids = torch.tensor([tokens])
    with torch.no_grad():
        scores = oracle(ids).logits[0, :-1].log_softmax(-1)
    return scores.gather(-1, ids[0, 1:, None])[:, 0]


def logprob_errors(engine, oracle, prompt, new_tokens=24, model=None):
    """The mean absolute error through prefill, and through decode."""
    params = SamplingParams(
        max_tokens=new_tokens, seed=1, ignore_eos=True, logprobs=0, prompt_logprobs=0
    )
    answer = engine.generate(prompt, params, model=model)
    served = torch.tensor([entry.logprob for entry in answer.prompt_logprobs + answer.logprobs])
    errors = (served - oracle_logprobs(oracle, prompt + answer.token_ids)).abs()
    return errors[:-new_tokens].mean().item(), errors[-new_tokens:].mean().item()


def random_prompt(length, seed=0):
    return random.Random(seed).choices(range(3, VOCAB_SIZE), k=length)
