"""Which files a name means, what is downloaded, and what is said when that fails."""

import json
import logging

import pytest
from huggingface_hub import constants, hf_hub_download, scan_cache_dir

from npu_engine import LoadError, ModelConfig, pull, reporting
from npu_engine.weights.model_files import ModelFiles
from npu_engine.weights.peft_files import read_files
from tests.support.hub import files_of

REPO = "org/model"
SMALL = {"config.json": b"{}", "tokenizer.json": b"[]"}
MODEL = SMALL | {"model.safetensors": b"first"}
PICKLED = SMALL | {"pytorch_model.bin": b"pickle"}
GGUFS = [
    *("m-Q4_K.gguf", "m-Q4_K_M.gguf", "m.q4_0.gguf", "m-Q4_0_4_4.gguf", "m-IQ4_XS.gguf"),
    *("m-f16.gguf", "m-BF16.gguf", "mmproj-m-f16.gguf", "m-imatrix.gguf", "m-UD-Q2_K_XL.gguf"),
    *("Q8_0/m-00001-of-00002.gguf", "Q8_0/m-00002-of-00002.gguf"),
    *("small-Q6_K.gguf", "large-Q6_K.gguf", "m[new].gguf"),
]


def weights(name=REPO, revision=None):
    return [path.read_bytes() for path in ModelFiles(name, revision=revision).fetch_all()]


def named(*names):
    return {name: name.encode() for name in names}


def test_only_what_is_read_is_downloaded(hub):
    index = json.dumps({"weight_map": {"a": "model-1.safetensors", "b": "model-2.safetensors"}})
    read = SMALL | {"model.safetensors.index.json": index.encode()}
    read |= named("model-1.safetensors", "model-2.safetensors", "2_Dense/model.safetensors")
    read |= named("additional_chat_templates/tools.jinja", "2_Dense/config.json", "modules.json")
    unread = named(
        *("model.fp32-00001-of-00002.safetensors", "model.safetensors.index.fp32.json"),
        *("consolidated.safetensors", "pytorch_model.bin", "trainer_state.json", "m-Q8_0.gguf"),
        *("onnx/config.json", "original/tokenizer.model", "README.md", "requirements.txt"),
    )
    hub.push(REPO, read | unread)
    reports = []
    with reporting("m", reports.append):
        files = ModelFiles(REPO)
        files.setting("config.json")
        assert not files.setting("generation_config.json").exists()
        assert hub.downloads == ["config.json"]
        assert [path.name for path in files.fetch_all()][:2] == [
            "model-1.safetensors",
            "model-2.safetensors",
        ]
    assert sorted(hub.downloads) == sorted(read)
    size = sum(path.stat().st_size for path in files.weight_files)
    done = [each.done for each in reports if (each.stage, each.total) == ("downloading", size)]
    assert done == sorted(done)
    assert (done[0], done[-1]) == (0, size)


def test_an_unsupported_model_is_refused_before_its_weights_are_pulled(hub, tiny):
    hub.push(REPO, files_of(tiny) | {"config.json": b'{"model_type": "unheard_of"}'})
    with pytest.raises(LoadError, match="unheard_of"):
        pull(ModelConfig(REPO))
    assert hub.downloads == ["config.json"]


def test_a_mirror_that_names_a_commit_it_lacks_gives_the_one_it_has(hub):
    hub.push(REPO, MODEL)
    hub.announced = "f" * 40
    assert weights() == [b"first"]


def test_revisions(hub):
    first = hub.push(REPO, MODEL)
    hub.push(REPO, SMALL | {"model.safetensors": b"second"})
    hub.push(REPO, SMALL | {"model.safetensors": b"branch"}, "release/1.0")
    for _ in range(2):
        assert weights() == weights(f"https://huggingface.co/{REPO}") == [b"second"]
        assert weights(f"{REPO}@{first}") == weights(revision=first) == [b"first"]
        assert weights(f"{REPO}@release/1.0", "release/1.0") == [b"branch"]
        hub.stop()
    assert not scan_cache_dir(constants.HF_HUB_CACHE).warnings


@pytest.fixture(params=["unreachable", "offline", 429, 503])
def cut_off(request, hub, monkeypatch):
    def cut():
        if request.param == "offline":
            monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
        elif request.param == "unreachable":
            hub.stop()
        else:
            hub.status = request.param

    return cut


def test_a_cache_with_all_that_is_read_works_without_the_hub(hub, cut_off):
    hub.push(REPO, MODEL | named("vocab.json", "modules.json", "other.safetensors"))
    folder = ModelFiles(REPO).fetch_all()[0].parent
    for name in ("vocab.json", "modules.json"):
        (folder / name).unlink()
    # An update that got no further than the config must not hide the copy that is whole.
    hub.push(REPO, SMALL | {"model.safetensors": b"second"})
    ModelFiles(REPO).setting("config.json")
    cut_off()
    assert weights() == [b"first"]
    # Without this file it would be served, and pool in another way.
    with pytest.raises(LoadError, match=r"The cached org/model lacks modules\.json"):
        ModelFiles(REPO).setting("modules.json")


def test_a_cache_that_another_tool_filled_works_without_the_hub(hub):
    hub.push(REPO, MODEL)
    for name in MODEL:
        hf_hub_download(REPO, name)
    hub.stop()
    assert weights() == [b"first"]


def test_pickles_give_way_to_the_bots_conversion_of_those_very_files(hub, caplog):
    hub.push(REPO, PICKLED)
    hub.open_pull_request(REPO, "stranger", PICKLED | {"model.safetensors": b"forged"})
    stale = {"pytorch_model.bin": b"older", "model.safetensors": b"stale"}
    hub.open_pull_request(REPO, "SFconvertbot", SMALL | stale)
    with pytest.raises(LoadError, match="pickled weights are never loaded"):
        weights()

    hub.open_pull_request(REPO, "SFconvertbot", PICKLED | {"model.safetensors": b"converted"})
    hub.push(REPO, PICKLED | named("README.md"))
    with caplog.at_level(logging.INFO, "npu_engine"):
        assert weights() == [b"converted"]
    assert "safetensors conversion" in caplog.text
    assert "pytorch_model.bin" not in hub.downloads
    hub.stop()
    assert weights() == [b"converted"]
    assert not scan_cache_dir(constants.HF_HUB_CACHE).warnings


@pytest.mark.parametrize(
    ("name", "revision", "message"),
    [
        ("org/modle", None, "hub has no such model; check the name"),
        ("org/gated", None, "is gated; accept its terms"),
        ("llama3.2:3b", None, "Ollama's registry"),
        ("org/faster", None, "CTranslate2"),
        ("org/adapter", None, "is an adapter"),
        ("org/empty", None, "no config.json and no GGUF file"),
        ("org/model@v9", None, "no branch, tag or commit called v9"),
        ("org/model@v1", "v2", "--revision names another"),
        ("org/model", "../../x", "not a branch, a tag or a commit"),
        ("org/model:Q8_0", None, "has no GGUF files"),
        ("org/a--b", None, "check the name"),
        ("models/org/model", None, "not a folder, a file or a hub id"),
        ("missing.gguf", None, "check the path"),
        (".", "v1", "--revision is for models on the hub"),
        (__file__, None, "not a folder or a GGUF file"),
    ],
)
def test_each_mistake_has_its_own_message(hub, name, revision, message):
    hub.push(REPO, MODEL)
    hub.push("org/gated", MODEL)
    hub.gated.add("org/gated")
    hub.push("org/faster", named("config.json", "model.bin", "vocabulary.txt"))
    hub.push("org/adapter", named("adapter_config.json", "adapter_model.safetensors"))
    hub.push("org/empty", named("README.md"))
    with pytest.raises(LoadError, match=message) as refusal:  # noqa: PT012
        files = ModelFiles(name, revision=revision)
        files.gguf_files or files.setting("config.json")
    assert "\n" not in str(refusal.value)
    assert not hub.downloads


def test_no_hub_and_no_cache(hub, cut_off):
    cut_off()
    causes = "cannot be reached .*check the network|HF_HUB_OFFLINE is set|answered .*again later"
    with pytest.raises(LoadError, match=f"Cannot download org/model: .*({causes})"):
        weights()


def test_a_cache_that_cannot_be_written(hub, tmp_path):
    hub.push(REPO, MODEL)
    (tmp_path / "hub-cache").touch()
    with pytest.raises(LoadError, match=r"Cannot store org/model in .*HF_HOME"):
        weights()


@pytest.mark.parametrize(
    ("name", "files"),
    [
        (REPO, ["m-Q4_K_M.gguf"]),
        (f"{REPO}:latest", ["m-Q4_K_M.gguf"]),
        (f"hf.co/{REPO}:q4_k", ["m-Q4_K.gguf"]),
        (f"{REPO}:Q4_0@main", ["m.q4_0.gguf"]),
        (f"{REPO}@main:F16", ["m-f16.gguf"]),
        (f"{REPO}:Q2_K_XL", ["m-UD-Q2_K_XL.gguf"]),
        (f"{REPO}:Q8_0", ["Q8_0/m-00001-of-00002.gguf", "Q8_0/m-00002-of-00002.gguf"]),
        (f"{REPO}:small-Q6_K.gguf", ["small-Q6_K.gguf"]),
        (f"{REPO}:m[new].gguf", ["m[new].gguf"]),
    ],
)
def test_a_tag_picks_a_gguf_model(hub, name, files):
    hub.push(REPO, named(*GGUFS, "config.json"))
    assert weights(name) == [each.encode() for each in files]
    assert hub.downloads == files
    hub.stop()
    assert weights(name) == [each.encode() for each in files]


def test_a_tag_still_works_offline_after_another_is_pulled_from_a_later_commit(hub):
    hub.push(REPO, named(*GGUFS))
    weights(f"{REPO}:F16")
    hub.push(REPO, named(*GGUFS, "README.md"))
    weights(f"{REPO}:BF16")
    hub.stop()
    assert weights(f"{REPO}:F16") == [b"m-f16.gguf"]
    assert hub.downloads == ["m-f16.gguf", "m-BF16.gguf"]


def test_a_tag_that_picks_no_one_model_lists_the_choices(hub):
    hub.push(REPO, named(*GGUFS))
    with pytest.raises(LoadError, match=r"no Q4_XS model; .* of Q8_0, Q6_K, BF16, IQ4_XS,"):
        weights(f"{REPO}:Q4_XS")
    with pytest.raises(LoadError, match=r"several Q6_K models; .* large-Q6_K.gguf, small-"):
        weights(f"{REPO}:Q6_K")
    hub.push(REPO, named("a-Q8_0.gguf", "a-F16.gguf"))
    with pytest.raises(LoadError, match=r"no Q4_K_M model; .* of F16, Q8_0\.$"):
        weights()
    hub.push(REPO, named("a-Q8_0.gguf", "mmproj-F16.gguf"))
    assert weights() == [b"a-Q8_0.gguf"]


def test_gguf_files_on_this_machine(tmp_path, tiny):
    def found(path):
        return ModelFiles(str(path)).gguf_files

    parts = [tmp_path / f"m-0000{n}-of-00003.gguf" for n in (1, 2, 3)]
    blob = tmp_path / "sha256-0123"
    for path in (*parts, blob, tmp_path / "mmproj-m.gguf", tmp_path / "._m.gguf"):
        path.write_bytes(b"GGUF")
    assert found(tmp_path) == found(parts[0]) == found(parts[2]) == parts
    assert (found(blob), found(tiny)) == ([blob], [])

    parts[1].rename(tmp_path / "other.gguf")
    with pytest.raises(LoadError, match=f"lacks {parts[1].name}"):
        found(parts[0])
    with pytest.raises(LoadError, match=f"name one of {parts[0].name}, other.gguf"):
        found(tmp_path)


def test_an_adapter_has_revisions_too(hub):
    hub.push(REPO, {})
    hub.push(REPO, named("adapter_config.json", "adapter_model.safetensors", "README.md"), "v1")
    with pytest.raises(ValueError, match=r"has no adapter_config\.json"):
        read_files(REPO, None)
    with pytest.raises(ValueError, match="is not JSON"):
        read_files(f"{REPO}@v1", None)
    assert hub.downloads == ["adapter_config.json", "adapter_model.safetensors"]
