"""Lists what programs can rely on: `python -m tests.surface.describe MODEL > released.txt`."""

import dataclasses
import inspect
import io
import re
import sys
from contextlib import redirect_stdout, suppress

from fastapi.testclient import TestClient

import npu_engine
from npu_server.app import create_app, describe_app
from npu_server.cli import main

# The engine makes these, so only their members are promised.
MADE_BY_THE_ENGINE = {
    *("Conversation", "EncoderJob", "EncoderModel", "ForecastModel", "Job", "MediaEncoder"),
    *("DepthEstimator", "Detector", "DiffusionModel", "ImageStatesModel", "PageRetriever"),
    *("Excerpt", "Seq2SeqStatesModel", "StatesJob"),
    *("Request", "ServedModel", "TextModel", "Transcription"),
}


def python_api():
    for name in npu_engine.__all__:
        value = getattr(npu_engine, name)
        yield f"python {name}"
        if name not in MADE_BY_THE_ENGINE:
            yield from _arguments(name, value)
        if inspect.isclass(value):
            bases = {base.__name__ for base in value.__mro__[1:]} & {*npu_engine.__all__}
            yield from (f"python {name} is a {base}" for base in bases)
            fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
            members = {*dir(value), *(each.name for each in fields)} - {
                *dir(Exception),
                *dir(tuple),
            }
            for member in (each for each in members if not each.startswith("_")):
                yield f"python {name}.{member}"
                if callable(method := getattr(value, member, None)):
                    yield from _arguments(f"{name}.{member}", method)


def _arguments(name, function):
    with suppress(ValueError):  # Most exceptions have no signature.
        for index, each in enumerate(inspect.signature(function).parameters.values()):
            place = f" at {index}" if each.kind <= each.POSITIONAL_OR_KEYWORD else ""
            default = "" if each.default is each.empty else f" = {each.default!r}"
            yield f"python {name}({each.name}{place}{default})"


def flags():
    for command in ("serve", "chat", "pull", "list", "rm", "compile", "plan", "bench"):
        with redirect_stdout(io.StringIO()) as text, suppress(SystemExit):
            main([command, "--help"])
        spellings = " ".join(re.findall(r"^  (-.*?)(?:  |$)", text.getvalue(), re.MULTILINE))
        yield from (f"flag {command} {flag}" for flag in re.findall(r"--?[a-z][\w-]*", spellings))


def routes():
    schema = describe_app().openapi()
    for path, methods in schema["paths"].items():
        for method, operation in methods.items():
            yield f"route {method} {path}"
            for content in operation.get("requestBody", {}).get("content", {}).values():
                body = schema["components"]["schemas"][content["schema"]["$ref"].split("/")[-1]]
                yield from (f"route {method} {path} {field}" for field in body["properties"])


def metrics(model):
    with npu_engine.Engine(
        npu_engine.ModelConfig(model, enable_lora=True, max_num_seqs=1)
    ) as engine:
        text = TestClient(create_app(engine)).get("/metrics").text
    for name, kind in re.findall(r"# TYPE (npuserve_\S+) (\w+)", text):
        yield f"metric {name} {kind}"
    for name, labels in re.findall(r"^(npuserve_\w+)\{(.*)\}", text, re.MULTILINE):
        yield f"metric {name} by {' '.join(re.findall(r'([a-z_]+)=', labels))}"


def surface(model):
    return {*python_api(), *flags(), *routes(), *metrics(model)}


if __name__ == "__main__":
    print("\n".join(sorted(surface(sys.argv[1]))))
