import pytest
import torch

from npu_engine import Engine, ModelConfig
from npu_engine.device import _core
from tests.support.checkpoints import save_checkpoint
from tests.support.oracle import load_oracle, logprob_errors, random_prompt

ORIGINAL = {"original_max_position_embeddings": 40}
ROPE_SCALINGS = {
    "linear": {"factor": 4.0},
    "dynamic": {"factor": 4.0},
    "yarn": {"factor": 16.0, **ORIGINAL},
    "llama3": {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, **ORIGINAL},
    "longrope": {"short_factor": [1.5] * 10, "long_factor": [3.0] * 10, "factor": 16.0, **ORIGINAL},
    "proportional": {"partial_rotary_factor": 0.5},
}
VARIANTS = {
    "tied": {"tie_word_embeddings": True},
    "biases": {"attention_bias": True, "mlp_bias": True},
    "gelu, no grouping": {"hidden_act": "gelu", "num_key_value_heads": 6},
    "fp16": {"dtype": torch.float16},
    "sharded fp32": {"dtype": torch.float32, "shard_size": "100KB"},
    **{
        kind: {"rope_parameters": {"rope_type": kind, "rope_theta": 1000.0, **parameters}}
        for kind, parameters in ROPE_SCALINGS.items()
    },
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_match_transformers_at_full_precision(tmp_path, variant):
    folder = save_checkpoint(tmp_path, **VARIANTS[variant])
    with Engine(ModelConfig(folder, dtype="float32", max_num_seqs=1)) as engine:
        assert max(logprob_errors(engine, load_oracle(folder), random_prompt(150))) < 1e-4


@pytest.mark.parametrize("backend", ["reference", *_core.supported_isas()])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.02)])
def test_every_backend_matches_transformers(tiny, monkeypatch, backend, dtype, tolerance):
    executor = "reference" if backend == "reference" else "native"
    monkeypatch.setenv("NPUSERVE_ISA", backend if executor == "native" else "")
    with Engine(ModelConfig(tiny, dtype=dtype), executor=executor) as engine:
        assert max(logprob_errors(engine, load_oracle(tiny), random_prompt(290))) < tolerance
