"""SmolVLM over HTTP against transformers in bf16 with no HTTP, on one image and the same tiles.

python benchmarks/vision.py
"""

import argparse
import base64
import io
import json
import time
import uuid
from statistics import median

import httpx
import torch
from harness import npuserve, running
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

MODEL, QUESTION, TOKENS = "HuggingFaceTB/SmolVLM-256M-Instruct", "Describe this image.", 64

Result = tuple[int, float, float]  # Prompt tokens, seconds to the first token, tokens a second.


def figures(prompt_tokens: int, start: float, times: list[float]) -> Result:
    assert len(times) == TOKENS
    return prompt_tokens, times[0] - start, (TOKENS - 1) / (times[-1] - times[0])


def served(url: str, png: bytes) -> Result:
    image = {"url": f"data:image/png;base64,{base64.b64encode(png).decode()}"}
    parts = [{"type": "image_url", "image_url": image}, {"type": "text", "text": QUESTION}]
    body = {"messages": [{"role": "user", "content": parts}], "max_tokens": TOKENS, "stream": True}
    # A new salt, so that neither the image's features nor its KV come from a cache.
    body |= {"temperature": 0, "ignore_eos": True, "cache_salt": uuid.uuid4().hex}
    body |= {"stream_options": {"include_usage": True}}
    start, events = time.perf_counter(), []
    with httpx.stream("POST", f"{url}/v1/chat/completions", json=body, timeout=600) as reply:
        events += ((time.perf_counter(), e[6:]) for e in reply.iter_lines() if "{" in e)
    _, *tokens, (_, usage) = events  # The first only names the role.
    return figures(json.loads(usage)["usage"]["prompt_tokens"], start, [at for at, _ in tokens])


class Peer:
    def __init__(self) -> None:
        self._processor = AutoProcessor.from_pretrained(MODEL, backend="pil")
        self._model = AutoModelForImageTextToText.from_pretrained(MODEL, dtype=torch.bfloat16)

    def __call__(self, png: bytes) -> Result:
        start, self._times = time.perf_counter(), []
        parts = [{"type": "image"}, {"type": "text", "text": QUESTION}]
        chat = [{"role": "user", "content": parts}]
        text = self._processor.apply_chat_template(chat, add_generation_prompt=True)
        inputs = self._processor([[Image.open(io.BytesIO(png))]], [text], return_tensors="pt")
        length = {"min_new_tokens": TOKENS, "max_new_tokens": TOKENS}
        self._model.generate(**inputs, **length, do_sample=False, streamer=self)
        return figures(
            inputs["input_ids"].shape[1], start, self._times[1:]
        )  # It puts the prompt first.

    def put(self, _: torch.Tensor) -> None:
        self._times.append(time.perf_counter())

    def end(self) -> None:
        pass


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats

    Image.effect_mandelbrot((800, 600), (-2, -1.1, 1, 1.1), 60).convert("RGB").save(
        file := io.BytesIO(), "PNG"
    )
    png, peer = file.getvalue(), Peer()
    with running(npuserve(MODEL)) as server:
        _, *rounds = ((served(server.url, png), peer(png)) for _ in range(1 + repeats))
    ours, theirs = (
        [median(column) for column in zip(*side, strict=True)] for side in zip(*rounds, strict=True)
    )
    for name, mine, other in zip(
        ("prompt tokens", "first token, s", "tokens/s"), ours, theirs, strict=True
    ):
        print(f"{name}: {mine:.2f} against {other:.2f}, {mine / other:.2f}x")


if __name__ == "__main__":
    main()
