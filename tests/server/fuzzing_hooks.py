"""Lets schemathesis past the first checks: it cannot guess a model, a prompt or a recording."""

from pathlib import Path

import schemathesis

RECORDING = (Path(__file__).parents[1] / "support/clips/apples.opus").read_bytes()


@schemathesis.hook
def before_call(context, case, kwargs):
    if isinstance(case.body, dict):
        if isinstance(case.body.get("model"), str):
            del case.body["model"]
        if "file" in case.body:
            case.body["file"] = RECORDING
        if "messages" in case.body and len(str(case.body)) % 2:
            case.body["messages"] = [{"role": "user", "content": "hello"}]
        if case.path == "/v1/completions" and len(str(case.body)) % 3:
            case.body["prompt"] = case.body.get("prompt") or "hello"
        if case.body.get("documents") == [] and len(str(case.body)) % 2:
            case.body["documents"] = ["hello"]
        if case.path.startswith(("/models/", "/api/show")) and len(str(case.body)) % 2:
            case.body["model"] = "ranker"
        if case.path.endswith("translations"):
            case.body["model"] = "whisper"
