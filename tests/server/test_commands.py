"""`pull`, `list`, `rm`, `chat`, the help and the progress display."""

import io
import json
import logging
import re
import socket
import subprocess
import sys
from functools import partial

import httpx
import pytest

from npu_engine import Engine, ModelConfig, Progress, SamplingParams
from npu_engine.loading import compiled
from npu_engine.weights.model_files import ModelFiles
from npu_server.cli import commands, main
from npu_server.cli.display import showing_progress
from npu_server.http import logs
from npu_server.settings import Settings
from npu_server.settings.sources import flag
from tests.support.hub import files_of

GREEDY = ["--temperature", "0", "--max-tokens", "6"]


@pytest.fixture
def run(capsys, monkeypatch):
    """Runs a command in this process, whose signals and logging it leaves as they are."""
    monkeypatch.setattr(commands, "_unwind_on_sigterm", lambda: None)
    monkeypatch.setattr(logs, "configure", lambda _: None)

    def run(*arguments, stdin=""):
        monkeypatch.setattr(sys, "stdin", io.StringIO(stdin))
        main(list(map(str, arguments)))
        return capsys.readouterr().out

    return run


def listed(run):
    rows = map(json.loads, run("list", "--json").splitlines())
    return {row["name"]: (row["downloaded_bytes"], row["compiled_bytes"]) for row in rows}


def test_pull_serve_list_and_remove(run, hub, tiny, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("NPUSERVE_CACHE_DIR", str(cache := tmp_path / "compiled"))
    assert "No model is stored" in run("list")
    hub.push("org/tiny", files := files_of(tiny))
    run("pull", "org/tiny")
    size = sum(map(len, files.values()))
    assert listed(run) == {"org/tiny": (size, 0)}

    hub.status, reports = 503, []
    Engine(ModelConfig("org/tiny", max_num_seqs=1), on_progress=reports.append).close()
    stages = [stage for stage in dict.fromkeys(r.stage for r in reports) if stage != "waiting"]
    assert stages == ["converting", "compiling", "ready"]
    stored = {"org/tiny": (size, sum(path.stat().st_size for path in cache.iterdir()))}
    assert listed(run) == stored

    # A commit that leaves the weights alone is neither downloaded nor converted again.
    hub.status, hub.downloads = None, []
    hub.push("org/tiny", files | {"README.md": b"News"})
    monkeypatch.delattr(compiled, "convert_weights")
    Engine(ModelConfig("hf.co/org/tiny", max_num_seqs=1)).close()
    assert (hub.downloads, listed(run)) == ([], stored)
    assert re.search(r"^org/tiny +[\d.]+ KiB +[\d.]+ MiB$", run("list"), re.MULTILINE)

    caplog.clear()
    assert "Removed org/tiny" in run("rm", "org/tiny")
    assert not caplog.text
    assert not [*cache.iterdir(), *(tmp_path / "hub-cache").glob("models--*")]
    for name in ("org/tiny", tiny):
        with pytest.raises(SystemExit, match="Nothing is stored"):
            run("rm", name)
    assert files_of(tiny) == files


def test_each_gguf_model_is_listed_and_removed_by_its_tag(run, hub, tmp_path, monkeypatch):
    monkeypatch.setenv("NPUSERVE_CACHE_DIR", str(tmp_path / "compiled"))
    hub.push("org/m", {"m-Q4_K.gguf": b"1", "m-Q4_K_M.gguf": b"22", "m-Q8_0.gguf": b"333"})
    for tag in ("Q4_K", "Q4_K_M", "Q8_0"):
        ModelFiles(f"org/m:{tag}").fetch_all()
    run("rm", "hf.co/org/m:q4_k")
    assert listed(run) == {"org/m:Q4_K_M": (2, 0), "org/m:Q8_0": (3, 0)}
    next((tmp_path / "hub-cache").glob("*/snapshots/*/m-Q8_0.gguf")).resolve().unlink()
    assert listed(run) == {"org/m": (2, 0)}  # Damaged, and so in most need of removal.
    run("rm", "org/m")
    assert listed(run) == {}


def test_list_does_not_import_torch(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    script = "from npu_server.cli import main; import sys; main(['list']); print(list(sys.modules))"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "'npu_engine.weights.store'" in modules
    assert "'torch'" not in modules


def test_chat_keeps_the_conversation_here_and_on_a_server(run, server, tiny):
    def answer(messages):
        return server.engine.chat(messages, SamplingParams(temperature=0, max_tokens=6)).text

    first = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "one"}]
    turns = [{"role": "assistant", "content": answer(first)}, {"role": "user", "content": "two"}]
    expected = "".join(
        f"{logs.printable(answer(each))}\n" for each in (first, first + turns, first)
    )
    script = "one\n\ntwo\n/clear\none\n/exit\nunread\n"
    for target in ([tiny], [server.url], ["--url", f"{server.url}/v1", "--model-name", "tiny"]):
        assert (
            run("chat", *target, "--system-prompt", "Be brief", *GREEDY, stdin=script) == expected
        )


def test_chat_explains_what_went_wrong(run, server):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(SystemExit, match="check --url"):
            run("chat", "--url", f"127.0.0.1:{closed.getsockname()[1]}")
    for arguments, message in [
        (["--url", server.url, "other"], "answered 404: The model 'other' is not served"),
        (["--url", server.url, "--threads", 2], "--threads is for a model that chat loads"),
        (["--api-key", "k"], "--api-key needs --url"),
    ]:
        with pytest.raises(SystemExit, match=message):
            run("chat", *arguments, "-q", "hello")


def test_a_models_text_cannot_command_the_terminal(run, monkeypatch):
    def reply(request):
        if request.method == "GET":
            return httpx.Response(200, json={"data": [{"id": "m"}]})
        texts = ["a\x1b", "]0;title\x07\r", "\x9b2J\u2028é\n\tb"]
        choices = [{"delta": {"content": text}} for text in texts] + [{"finish_reason": "stop"}]
        events = (json.dumps({"choices": [each]}, ensure_ascii=False) for each in choices)
        return httpx.Response(200, text="".join(f"data: {event}\n\n" for event in events))

    monkeypatch.setattr(
        httpx, "Client", partial(httpx.Client, transport=httpx.MockTransport(reply))
    )
    shown = run("chat", "--url", "http://127.0.0.1", "-q", "hello")
    assert shown == "a\\x1b]0;title\\x07\\r\\x9b2J\u2028é\n\tb\n"


def test_every_flag_of_serve_is_in_a_group_and_the_common_ones_are_first(capsys):
    with pytest.raises(SystemExit):
        main(["serve", "--help"])
    sections = dict(re.findall(r"^(\w.*):\n((?: .*\n)+)", capsys.readouterr().out, re.MULTILINE))
    del sections["positional arguments"]
    flags = {title: re.findall(r"^  (--[\w-]+)", text, re.M) for title, text in sections.items()}
    assert flags.pop("options") == []
    assert next(iter(flags.values()))[:2] == ["--host", "--port"]
    expected = sorted(flag(name) for name in Settings.model_fields if name != "models")
    assert sorted(each for group in flags.values() for each in group) == expected


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("screen", [Terminal, io.StringIO])
def test_the_display_has_a_line_a_model_below_the_logs(screen, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stderr := screen())
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    with showing_progress(Settings(models=["org/[b]a", "org/b"])) as listener:
        at_first = stderr.getvalue()
        listener(Progress("org/[b]a", "downloading", 1 << 29, 1 << 31))
        logs._StderrHandler().handle(logging.makeLogRecord({"msg": "A log line"}))
        listener(Progress("org/b", "ready"))
    if screen is not Terminal:
        assert stderr.getvalue() == "A log line\n"
        return
    assert at_first.count("starting") == 2
    assert "\x1b[2KA log line\n" in stderr.getvalue()  # The display was erased first.
    last_frame = re.sub(r"\x1b\[[\d;?]*\w", "", stderr.getvalue().rpartition("\x1b[2K")[2])
    first, second = last_frame.splitlines()
    assert re.fullmatch(r". org/\[b\]a +downloading \S+ +25% of 2.0 GiB *", first)
    assert second.split() == ["✓", "org/b", "ready"]
