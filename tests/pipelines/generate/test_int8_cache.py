import pytest

from npu_engine import Engine, LoadError, ModelConfig, plan
from tests.support.oracle import load_oracle, logprob_errors, random_prompt


@pytest.mark.parametrize("executor", ["native", "reference"])
@pytest.mark.parametrize("model_impl", ["native", "transformers"])
def test_it_stays_near_transformers(tiny, executor, model_impl):
    config = ModelConfig(tiny, dtype="float32", kv_cache_dtype="int8", model_impl=model_impl)
    with Engine(config, executor=executor) as engine:
        # Above what float32 alone gives, or the setting did nothing.
        assert 1e-3 < max(logprob_errors(engine, load_oracle(tiny), random_prompt(290))) < 0.03


def test_a_block_takes_a_byte_a_value_and_its_scales(tiny):
    wide, narrow = (
        plan(ModelConfig(tiny, num_kv_blocks=8, kv_cache_dtype=dtype))[0].memory["kv_blocks"]
        for dtype in ("auto", "int8")
    )
    assert narrow / wide == (32 + 4) / (32 * 2)


def test_npus_and_other_types_are_refused(tiny):
    with pytest.raises(LoadError, match="on atom, there is no --kv-cache-dtype"):
        plan(ModelConfig(tiny, kv_cache_dtype="int8", npu="atom"))
    with pytest.raises(LoadError, match="must be one of auto, int8, not 'fp8'"):
        ModelConfig(tiny, kv_cache_dtype="fp8")
