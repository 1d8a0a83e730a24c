from npu_engine.loading.models_dir import find_models, signature

FILES = {
    "plain/config.json": "plain",
    "plain/model.safetensors": None,
    "plain/1_Pooling/config.json": None,
    "plain/copy.gguf": None,
    "org/nested/config.json": "org/nested",
    "compiled/manifest.json": "compiled",
    "compiled/model/config.json": None,
    "small-Q4_K_M.gguf": "small-Q4_K_M",
    "big-00001-of-00002.gguf": "big",
    "big-00002-of-00002.gguf": None,
    "mmproj-small.gguf": None,
    "sees/sees-Q8_0.gguf": "sees",
    "sees/mmproj-F16.gguf": None,
    "repo/config.json": None,
    "repo/a-Q4_0.gguf": "repo/a-Q4_0",
    "repo/a-Q8_0.gguf": "repo/a-Q8_0",
    "adapter/adapter_config.json": None,
    ".partial-1/config.json": None,
    "two\nlines.gguf": None,
    "notes.txt": None,
}


def test_what_a_folder_offers(tmp_path):
    for name in FILES:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    expected = {
        name: tmp_path / (file if file.endswith(".gguf") else name)
        for file, name in FILES.items()
        if name
    }
    assert find_models(tmp_path) == expected


def test_a_loop_of_links_ends(tmp_path):
    (tmp_path / "again").symlink_to(tmp_path)
    (tmp_path / "broken.gguf").symlink_to(tmp_path / "nowhere")
    assert find_models(tmp_path) == {}


def test_a_later_part_changes_the_signature(tmp_path):
    (first := tmp_path / "m-00001-of-00002.gguf").touch()
    before = signature(first)
    (tmp_path / "m-00002-of-00002.gguf").touch()
    assert signature(first) != before
