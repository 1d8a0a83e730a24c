"""Lets schemathesis past the first checks: it cannot guess a model's name, or make a recording."""

from pathlib import Path

import schemathesis

RECORDING = (Path(__file__).parents[1] / "speech/clips/apples.opus").read_bytes()


@schemathesis.hook
def before_call(context, case, kwargs):
    if isinstance(case.body, dict):
        if isinstance(case.body.get("model"), str):
            del case.body["model"]
        if "file" in case.body:
            case.body["file"] = RECORDING
        if case.path.endswith("translations"):
            case.body["model"] = "whisper"
