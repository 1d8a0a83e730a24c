"""Every config key that transformers' module reads is honoured, refused, or known not to matter."""

import copy
import json
import re
import sys
from contextlib import contextmanager

import pytest
import torch
import transformers
from transformers import AutoConfig, PreTrainedConfig

from npu_engine import Engine, LoadError, ModelConfig, SamplingParams, plan
from npu_engine.models.config_keys import UNSUPPORTED_KEYS, apply_shared_keys
from npu_engine.models.families import FAMILIES
from tests.support import encoders, families, vision
from tests.support.checkpoints import SIZES, edit_json

SERIES = {"prediction_length": 3, "context_length": 4, "lags_sequence": [1], "num_time_features": 1}
CONFIGS = {
    **{kind: SIZES | config for kind, config in families.FAMILIES.values()},
    **{kind: {"vocab_size": 333} | config for kind, config in encoders.SIZES.items()},
    **{kind: config for kind, (config, *_) in vision.FAMILIES.items() if kind not in vision.TRACED},
    "time_series_transformer": SERIES,
}
CONFIGS["whisper"] |= {"pad_token_id": 0}

HARMLESS = {
    "training": r".*(drop|dropout|dropout_prob|dropout_rate)|initializer_.*|mask_(time|feature)_.*"
    "|apply_spec_augment|router_aux_loss_coef|loss|pad_token_id",
    "how it is run": r"_.*|use_cache|return_dict|output_\w+|chunk_size_feed_forward"
    "|reorder_and_upcast_attn|is_encoder_decoder|is_heterogeneous|dtype",
    "asked of every model, and used by none of these": "vision_(aspect_ratio|feature_.*)",
}
# What only some modules read, and why a family need not.
HARMLESS_IN = {
    # The config class turns these into `layer_types`.
    "exaone4": "sliding_window_pattern",
    **dict.fromkeys(("qwen2_vl", "qwen2_5_vl"), "use_sliding_window"),
    # The stored tensors show these. T5's class always ties, and its reader scales the last norm.
    "distilbert": "sinusoidal_pos_embds",
    "deberta-v2": "norm_rel_ebd|share_att_key",
    "wav2vec2": "num_feat_extract_layers",
    "t5": "relative_attention_num_buckets|tie_word_embeddings|scale_decoder_outputs",
    # transformers works out a scale, and never applies it.
    "whisper": "scale_embedding",
    # The first is for training, and the second for flash attention.
    "modernbert": "sparse_pred.*|deterministic_flash_attn",
    # These are read with each request.
    **dict.fromkeys(("idefics3", "smolvlm", "gemma3", "paligemma"), "image_token_(id|index)"),
    "time_series_transformer": "lags_sequence|num_parallel_samples|scaling",
}


def make_config(kind, **changes):
    fields = {name: value for name, value in (CONFIGS[kind] | changes).items() if value is not ...}
    return AutoConfig.for_model(kind, **copy.deepcopy(fields))


@contextmanager
def keys_read(monkeypatch, by):
    """Of any config but a tower's, by code in the files that match."""
    keys, original = set(), PreTrainedConfig.__getattribute__

    def noting(config, key):
        is_tower = type(config).base_config_key == "vision_config"
        is_method = callable(getattr(type(config), key, None))
        if not is_tower and not is_method and re.search(by, sys._getframe(1).f_code.co_filename):
            keys.add(type(config).attribute_map.get(key, key))
        return original(config, key)

    with monkeypatch.context() as patch:
        patch.setattr(PreTrainedConfig, "__getattribute__", noting)
        yield keys


def run_in_transformers(config):
    ids, kind = torch.tensor([[5, 6, 7]]), config.model_type
    inputs, autos = {"input_ids": ids}, ["CausalLM"]
    if kind == "time_series_transformer":
        past = {"past_values": torch.ones(1, 5), "past_observed_mask": torch.ones(1, 5)}
        clocks = {"past_time_features": torch.ones(1, 5, 1)}
        clocks["future_time_features"] = torch.ones(1, 3, 1)
        transformers.TimeSeriesTransformerForPrediction(config).eval().generate(**past, **clocks)
        return
    if kind == "whisper":
        inputs = {"input_features": torch.zeros(1, 80, 600), "decoder_input_ids": ids}
        autos = ["SpeechSeq2Seq"]
    elif kind == "wav2vec2":
        inputs, autos = {"input_values": torch.zeros(1, 800)}, ["CTC"]
    elif config.is_encoder_decoder:
        inputs, autos = inputs | {"decoder_input_ids": ids}, ["Seq2SeqLM"]
    elif kind in vision.FAMILIES:
        autos = ["ImageTextToText"]
    elif kind in encoders.SIZES:
        autos = ["MaskedLM", "SequenceClassification", "TokenClassification"]
    for auto in autos:
        getattr(transformers, f"AutoModelFor{auto}").from_config(config).eval()(**inputs)


def test_every_family_with_layers_of_its_own_is_covered():
    written = {kind for kind, family in FAMILIES.items() if family.describe}
    # One has no module in transformers, and the other is PaliGemma inside.
    assert written - CONFIGS.keys() == {"midm-bitext-S", "colpali"}


@pytest.mark.parametrize("kind", CONFIGS)
def test_transformers_reads_no_key_that_goes_unread_here(monkeypatch, kind):
    config, family = make_config(kind), FAMILIES[kind]
    modules = r"transformers/(models/\w+/modeling_|(masking|cache|modeling_rope)_utils|utils/gen)"
    twin = make_config(kind, experts_implementation="eager")
    with keys_read(monkeypatch, modules) as theirs, torch.no_grad():
        run_in_transformers(twin)
    with keys_read(monkeypatch, "npu_engine|modeling_rope_utils|test_config_keys") as ours:
        apply_shared_keys(config, family.describe(config, family.context(config)))
        for head in family.heads.values():
            head(config)
        family.head_input(config)
        if family.vision:
            family.vision(config)
    assert len(theirs & ours) > 5
    harmless = "|".join([*HARMLESS.values(), HARMLESS_IN.get(kind, "")])
    unread = theirs - ours - {*UNSUPPORTED_KEYS}
    assert " ".join(sorted(key for key in unread if not re.fullmatch(harmless, key))) == ""


def test_paligemma_caps_the_logits_of_the_first_gemma(tmp_path):
    path = vision.save_vision_model(tmp_path, "paligemma") / "config.json"
    text = json.loads(path.read_text())["text_config"]
    edit_json(path, text_config=text | {"final_logit_softcapping": 0.5})
    oracle = transformers.AutoModelForImageTextToText.from_pretrained(tmp_path)
    with Engine(ModelConfig(tmp_path, dtype="float32", max_num_seqs=1)) as engine:
        answer = engine.generate([5], SamplingParams(max_tokens=1, temperature=0, logprobs=0))
    best = oracle(torch.tensor([[5]])).logits[0, -1].log_softmax(-1).max().item()
    assert answer.logprobs[0].logprob == pytest.approx(best, abs=1e-4)


SLIDING = ["sliding_attention", "full_attention"]


@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    [
        ("bert", {"is_causal": True}, "is_causal = True"),
        ("bert", {"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ("t5", {"is_causal": False}, "is_causal = False"),
        ("t5", {"is_decoder": True}, "is_decoder = True"),
        ("gemma2", {"use_bidirectional_attention": True}, "use_bidirectional"),
        ("deberta-v2", {"conv_kernel_size": 3}, "conv_kernel_size = 3"),
        ("modernbert", {"head_dim": 8}, "head_dim = 8"),
        ("qwen2_vl", {"is_causal": False}, "is_causal = False"),
        ("gemma3", {"text_config": {"is_causal": False}}, "is_causal = False"),
        ("gemma3", {"text_config": {"use_bidirectional_attention": True}}, "use_bidirectional"),
        ("gemma3", {"text_config": {"final_logit_softcapping": 9.0}}, "final_logit_softcapping"),
        ("gpt2", {"add_cross_attention": True}, "add_cross_attention"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor = 0.5"),
        ("llama", {"sliding_window": 8}, "does not follow sliding_window"),
        ("llama", {"attention_chunk_size": 8}, "attention_chunk_size"),
        ("llama", {"per_layer_config": {"1": {"rms_norm_eps": 0.1}}}, "per_layer_config"),
        ("llama", {"transformers_weights": "other.safetensors"}, "transformers_weights"),
        ("phi3", {"layer_types": SLIDING}, "does not follow layer_types"),
        ("qwen3", {"layer_types": ["linear_attention"] * 2}, "layer_types = 'linear_attention'"),
        ("llama", {"quantization_config": {"quant_algo": "NVFP4"}}, "quantized .*NVFP4"),
        ("llama", {"quantization_config": {"load_in_8bit": True}}, "quantized .*load_in_8bit"),
        ("llama", {"quantization": {"group_size": 64, "bits": 4}}, "quantized .*group_size"),
        ("wav2vec2", {"feat_extract_norm": "batch"}, "feat_extract_norm"),
        ("time_series_transformer", {"minimum_scale": 0.5}, "minimum_scale"),
    ],
)
def test_the_config_alone_gets_a_key_refused_by_name(tmp_path, kind, changes, message):
    fields = make_config(kind).to_diff_dict()
    for key, value in changes.items():
        fields[key] = fields[key] | value if key == "text_config" else value
    (tmp_path / "config.json").write_text(json.dumps(fields))
    with pytest.raises(LoadError, match=message):
        plan(ModelConfig(tmp_path))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("hf_quant_config.json", {"quantization": {"quant_algo": "W4A8_AWQ"}}, "W4A8_AWQ"),
        ("adapter_config.json", {"peft_type": "LORA"}, "adapter_config.json"),
    ],
)
def test_a_file_that_changes_the_weights_is_refused(tmp_path, name, content, message):
    make_config("llama").save_pretrained(tmp_path)
    (tmp_path / name).write_text(json.dumps(content))
    with pytest.raises(LoadError, match=message):
        plan(ModelConfig(tmp_path))
