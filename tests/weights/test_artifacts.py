import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from npu_engine import Engine, LoadError, ModelConfig, SamplingParams, compile_model
from npu_engine.device.isa import has_short_sums
from npu_engine.loading import compiled
from npu_engine.pipelines.decoding import programs
from npu_engine.weights import artifact as format_module
from npu_engine.weights import cache as cache_module
from npu_server.cli import main
from tests.support.adapters import save_adapter
from tests.support.checkpoints import edit_json, save_checkpoint
from tests.support.encoders import save_model, save_wav2vec2, save_whisper
from tests.support.servers import serve_in_process
from tests.support.vision import picture

PARAMS = SamplingParams(max_tokens=8, seed=0, logprobs=2, ignore_eos=True)
CLIP = min((Path(__file__).parents[1] / "support/clips").glob("*.[fow]*"))
WEIGHTS = "weights/00000.safetensors"


def answer(config, **options):
    with Engine(config, **options) as engine:
        abilities = engine.any_model().abilities
        if "generate" in abilities:
            return engine.generate("hello world", PARAMS)
        if "transcribe" in abilities:
            return engine.transcribe(CLIP)
        return np.array(engine.run(engine.encoder().embed(["hello world"]))).tolist()


@pytest.fixture(scope="module")
def original(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("artifact")
    compile_model(ModelConfig(tiny, quantization="int8", max_num_seqs=2, max_model_len=256), folder)
    return folder


@pytest.fixture
def artifact(original, tmp_path):
    return shutil.copytree(original, tmp_path / "copy")


def save_embedder(folder):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Dense

    model = SentenceTransformer(str(save_model(folder / "base", "bert")))
    model.append(Dense(model.get_embedding_dimension(), 30))
    model.save(str(folder), create_model_card=False)
    return folder


@pytest.mark.parametrize(
    ("save", "settings"),
    [
        (lambda f: save_checkpoint(f, "gemma2"), {"dtype": "float32", "npu": "atom"}),
        (
            lambda f: save_checkpoint(
                f, "qwen3_moe", num_experts=4, num_experts_per_tok=2, moe_intermediate_size=40
            ),
            {"quantization": "int4"},
        ),
        (lambda f: save_model(f, "t5", "AutoModelForSeq2SeqLM"), {}),
        (save_whisper, {"quantization": "int8", "npu": "rebel"}),
        (save_wav2vec2, {"npu": "atom"}),
        (save_embedder, {"max_model_len": 50}),
    ],
)
def test_an_artifact_stands_alone(tmp_path, monkeypatch, save, settings):
    monkeypatch.setattr(format_module, "_SHARD_BYTES", 50_000)
    config = ModelConfig(save(tmp_path / "source"), max_num_seqs=1, **settings)
    compile_model(config, tmp_path / "out")
    expected = answer(replace(config, npu="host"))
    shutil.rmtree(tmp_path / "source")
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    monkeypatch.delattr(compiled, "convert_weights")
    monkeypatch.delattr("npu_engine.compiler.trace._export")
    assert answer(moved, cache_dir=tmp_path / "empty") == expected


def test_the_commands(tiny, tmp_path):
    main(
        ["compile", str(tiny), "-o", str(tmp_path / "out"), "--npu", "atom", "--max-num-seqs", "2"]
    )
    with serve_in_process(tmp_path / "log", tmp_path / "out") as server:
        reply = server.sdk.completions.create(
            model=str(tmp_path / "out"), prompt="hello world", max_tokens=8, seed=0
        )
        assert 'npu="atom"' in server.http.get("/metrics").text
    assert reply.choices[0].text == answer(tiny).text


def test_the_block_count_changes_without_compiling(artifact, monkeypatch):
    monkeypatch.delattr(programs, "compile_decoder")
    same = {"quantization": "int8", "dtype": "bfloat16", "block_size": 32, "npu": "host"}
    with Engine(ModelConfig(artifact, num_kv_blocks=3, **same)) as engine:
        assert engine.model().max_model_len == 96


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_num_seqs": 32}, "with --max-num-seqs 2"),
        ({"max_model_len": 128}, "with --max-model-len 256"),
        ({"max_model_len": 512}, "with --max-model-len 256"),
        ({"quantization": "int4"}, "with --quantization int8"),
        ({"turned_off": frozenset(["quantization"])}, "with --quantization int8"),
        ({"npu": "atom"}, "with --npu host"),
        ({"enable_lora": True}, "without --enable-lora"),
    ],
)
def test_a_conflicting_setting_says_to_recompile(artifact, settings, message):
    with pytest.raises(LoadError, match=f"compiled {message};.* recompile"):
        Engine(ModelConfig(artifact, **settings))


def test_adapters(tiny, tmp_path):
    adapter = save_adapter(tmp_path / "adapter", tiny, target_modules=["q_proj", "lm_head"])
    config = ModelConfig(tiny, enable_lora=True, quantization="int8", max_num_seqs=1)
    compile_model(config, tmp_path / "out")
    results = []
    for model in (config, tmp_path / "out"):
        with Engine(model) as engine:
            engine.load_adapter("a", adapter)
            results.append(engine.generate("hello world", PARAMS, model="a"))
    assert results[0] == results[1] != answer(config)


def flip(path, index=-1):
    data = bytearray(path.read_bytes())
    data[index] ^= 1
    path.write_bytes(data)


def cut(path):
    path.write_bytes(path.read_bytes()[:-40])


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        (WEIGHTS, flip, "checksum"),
        (WEIGHTS, cut, "bytes, not"),
        (WEIGHTS, Path.unlink, "missing"),
        ("model/tokenizer.json", cut, "bytes, not"),
        ("model/config.json", lambda path: flip(path, 50), "checksum"),
        ("model/added_tokens.json", Path.touch, "added"),
        ("manifest.json", cut, "damaged"),
        ("manifest.json", Path.unlink, "damaged"),
        ("manifest.json", lambda path: path.write_text("[" * 100_000), "damaged"),
        ("manifest.json", lambda path: edit_json(path, settings={}), "altered"),
        ("manifest.json", lambda path: edit_json(path, format=3), "format 3"),
    ],
)
def test_a_damaged_file_is_refused_by_name(artifact, name, damage, cause):
    damage(artifact / name)
    with pytest.raises(LoadError, match=f"{name} .*{cause}"):
        Engine(artifact)


def test_a_manifest_that_lies_about_the_weights(artifact):
    edit_json(artifact / "model/config.json", intermediate_size=500)
    manifest = json.loads((artifact / "manifest.json").read_text())
    settings, formats = manifest["settings"], manifest["formats"]
    format_module.write_manifest(artifact, "model", settings, formats)
    with pytest.raises(LoadError, match=r"weights is damaged: .*mlp"):
        Engine(artifact)
    format_module.write_manifest(artifact, "model", settings, dict.fromkeys(formats, "Q4_0"))
    with pytest.raises(LoadError, match=r"weights is damaged: .*embed"):
        Engine(artifact)
    format_module.write_manifest(artifact, "model", settings, dict.fromkeys(formats, "Q9"))
    with pytest.raises(LoadError, match="unknown format 'Q9'"):
        Engine(artifact)


def test_the_cache_is_rebuilt(artifact, tmp_path, monkeypatch):
    expected = answer(artifact)
    (artifact / "model/.DS_Store").touch()
    for entry in (artifact / "cache").iterdir():
        entry.chmod(0o644)
        flip(entry, entry.stat().st_size - 5)
    assert answer(artifact) == expected
    monkeypatch.setattr(cache_module, "release", lambda: ["next"])
    assert answer(artifact) == expected
    assert len(list((artifact / "cache").iterdir())) == 2

    shutil.rmtree(artifact / "cache")
    (artifact / "cache").touch()  # So that it cannot be written, as on a read-only volume.
    assert answer(artifact, cache_dir=tmp_path / "own") == expected
    assert len(list((tmp_path / "own").iterdir())) == 2


def test_writing_is_all_or_nothing(tiny, artifact, tmp_path):
    expected = answer(artifact)
    broken = shutil.copytree(tiny, tmp_path / "broken")
    (broken / "tokenizer.json").write_text("{")
    with pytest.raises(LoadError, match="tokenizer"):
        compile_model(ModelConfig(broken), artifact)
    with pytest.raises(LoadError, match="holds more than an artifact"):
        compile_model(ModelConfig(tiny), broken)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["broken", "copy"]
    assert answer(artifact) == expected
    compile_model(ModelConfig(tiny, max_num_seqs=1), artifact)
    assert answer(artifact) == answer(tiny) != expected


def test_nothing_but_an_artifact_is_replaced(tiny, artifact, tmp_path, monkeypatch):
    foreign, extended = tmp_path / "foreign", shutil.copytree(artifact, tmp_path / "extended")
    for folder in (foreign, extended):
        (folder / "weights").mkdir(parents=True, exist_ok=True)
        (folder / "weights/best.pt").write_text("precious")
    (foreign / "manifest.json").write_text('{"files": ["weights/best.pt"]}')
    for folder in (foreign, extended):
        with pytest.raises(LoadError, match="holds more than an artifact"):
            compile_model(ModelConfig(tiny), folder)
    (extended / "weights/best.pt").rename(extended / ".DS_Store")
    monkeypatch.chdir(extended)
    with pytest.raises(LoadError, match="in use here"):
        compile_model(ModelConfig(tiny), ".")


@pytest.mark.parametrize("executor", ["native", "reference"])
def test_a_format_1_artifact_opens(tmp_path, executor, monkeypatch):
    """Never regenerate it: it stands for what users have stored."""
    if has_short_sums():  # Those sets round a product's inputs in another way than was recorded.
        monkeypatch.setenv("NPUSERVE_ISA", "portable")
    fixtures = Path(__file__).parent / "fixtures"
    folder = shutil.copytree(fixtures / "format-1", tmp_path / "artifact")
    expected = json.loads((fixtures / "format-1.json").read_text())
    with Engine(folder, executor=executor) as engine:
        result = engine.chat(expected["messages"], SamplingParams(max_tokens=0, prompt_logprobs=0))
        assert engine.plans[str(folder)].npu == "atom"
    logprobs = [each.logprob for each in result.prompt_logprobs]
    np.testing.assert_allclose(logprobs, expected["logprobs"], atol=0.03)


@pytest.mark.parametrize("executor", ["native", "reference"])
@pytest.mark.parametrize("name", ["format-2-gguf", "format-2-safetensors"])
def test_a_format_2_artifact_opens(tmp_path, name, executor):
    """Never regenerate them. Between them, they have every layout of a quantized matrix."""
    fixtures = Path(__file__).parent / "fixtures"
    expected = json.loads((fixtures / f"{name}.json").read_text())
    with Engine(shutil.copytree(fixtures / name, tmp_path / name), executor=executor) as engine:
        result = engine.generate(
            expected["tokens"], SamplingParams(max_tokens=0, prompt_logprobs=0)
        )
    logprobs = [each.logprob for each in result.prompt_logprobs]
    assert np.abs(np.subtract(logprobs, expected["logprobs"])).mean() < 0.02


def test_a_traced_decoders_artifact_opens(tmp_path):
    """Never regenerate it. Its weights go by transformers' names, which may change."""
    fixtures = Path(__file__).parent / "fixtures"
    expected = json.loads((fixtures / "format-1-traced.json").read_text())
    with Engine(shutil.copytree(fixtures / "format-1-traced", tmp_path / "artifact")) as engine:
        result = engine.generate(
            expected["tokens"], SamplingParams(max_tokens=0, prompt_logprobs=0)
        )
    logprobs = [each.logprob for each in result.prompt_logprobs]
    np.testing.assert_allclose(logprobs, expected["logprobs"], atol=1e-4)


def test_an_artifact_opens_though_its_config_would_now_be_refused(tmp_path, monkeypatch, caplog):
    folder = save_checkpoint(tmp_path / "source", sliding_window=16)
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("npu_engine.loading.source.apply_shared_keys", lambda _, spec: spec)
        compile_model(ModelConfig(folder, max_num_seqs=1), tmp_path / "out")
    with pytest.raises(LoadError, match="sliding_window"):
        answer(folder)
    assert answer(tmp_path / "out").token_ids
    assert "sliding_window" in caplog.text


def test_an_artifact_whose_convolutions_are_not_yet_matrices_opens(tmp_path):
    fixtures = Path(__file__).parent / "fixtures"
    expected = json.loads((fixtures / "format-2-resnet.json").read_text())
    with Engine(shutil.copytree(fixtures / "format-2-resnet", tmp_path / "artifact")) as engine:
        (result,) = engine.run(engine.media_encoder().classify([picture()]))
    assert result.probs == pytest.approx(expected["probs"], abs=1e-3)
