"""Chat, audio and embeddings at three times capacity, with disconnects, bad requests and reloads.

python benchmarks/soak.py [--minutes 10]
It exits with 1 unless every answer equals its quiet run, the gauges end at zero and memory is flat.
"""

import argparse
import asyncio
import json
import random
import tempfile
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import mean, quantiles

import httpx
import psutil
from harness import NPUSERVE, running
from peft import LoraConfig, get_peft_model
from prometheus_client.parser import text_string_to_metric_families
from transformers import AutoModelForCausalLM

CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODELS = f"{CHAT} openai/whisper-base sentence-transformers/all-MiniLM-L6-v2"
# A small pool, so that it fills before memory is first measured, and requests are preempted.
FLAGS = "--max-queued-requests 32 --num-kv-blocks 48 --max-model-len 1024"
CLIPS = sorted((Path(__file__).parents[1] / "tests/support/clips").glob("*.opus"))
GAUGES = ("num_requests_running", "num_requests_waiting", "kv_cache_usage_perc")
TOPICS = ["rivers", "bread", "the moon", "chess", "volcanoes", "violins"]
SCHEMA = {"type": "array", "items": {"type": "string", "maxLength": 20}, "maxItems": 3}
OVERLOAD, MEMORY_TOLERANCE, CLIENTS = 3, 0.05, 24

Ask = Callable[[], Awaitable[object]]


class Client:
    def __init__(self, url: str) -> None:
        unlimited = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        self.http = httpx.AsyncClient(base_url=url, timeout=600, limits=unlimited)

    async def chat(self, number: int, model: str, stream: bool, **fields: object) -> str:
        words = f"Tell me about {TOPICS[number % len(TOPICS)]}. " * (1 + 3 * number)
        body = {"model": model, "messages": [{"role": "user", "content": words}], **fields}
        body |= {"seed": number, "max_tokens": 48, "stream": stream}
        reply = await self.post("/v1/chat/completions", json=body)
        if not stream:
            return reply.json()["choices"][0]["message"]["content"]
        *events, done = (line[6:] for line in reply.text.splitlines() if line)
        choices = [json.loads(event)["choices"][0] for event in events]
        if done != "[DONE]" or not choices[-1]["finish_reason"]:
            raise ValueError("a stream just stopped")
        return "".join(choice["delta"].get("content", "") for choice in choices)

    async def transcribe(self, audio: bytes) -> object:
        return (await self.post("/v1/audio/transcriptions", files={"file": audio})).json()["text"]

    async def embed(self, count: int) -> object:
        texts = [f"{TOPICS[n % len(TOPICS)]} " * (3 + n) for n in range(count)]
        return (await self.post("/v1/embeddings", json={"input": texts})).json()["data"]

    async def be_refused(self, path: str, **request: object) -> object:
        reply = await self.http.post(path, **request)
        if reply.status_code not in (400, 404):
            reply.raise_for_status()
        return reply.json()["error"]["message"]

    async def reload(self, name: str) -> object:
        body = {"lora_name": name, "lora_path": name, "load_inplace": True}
        return (await self.post("/v1/load_lora_adapter", json=body)).text

    async def post(self, path: str, **request: object) -> httpx.Response:
        return (await self.http.post(path, **request)).raise_for_status()

    async def metrics(self) -> Counter[str]:
        totals: Counter[str] = Counter()
        for family in text_string_to_metric_families((await self.http.get("/metrics")).text):
            for sample in family.samples:
                totals[sample.name.removeprefix("npuserve_")] += sample.value
        return totals

    def mix(self) -> dict[str, list[Ask]]:
        chats = [(n, m, s) for n in range(8) for m in (CHAT, "a", "b") for s in (False, True)]
        return {
            "chat": [partial(self.chat, *each) for each in chats]
            + [
                partial(self.chat, n, CHAT, True, structured_outputs={"json": SCHEMA})
                for n in (1, 2)
            ],
            "audio": [partial(self.transcribe, clip.read_bytes()) for clip in CLIPS],
            "embeddings": [partial(self.embed, count) for count in (1, 8, 32)],
            "bad": [
                partial(self.be_refused, "/v1/completions", json={"prompt": "a " * 9000}),
                partial(self.be_refused, "/v1/completions", json={"prompt": "a", "n": -1}),
                partial(self.be_refused, "/v1/chat/completions", content=b"[" * 9000),
                partial(self.be_refused, "/v1/audio/transcriptions", files={"file": b"no sound"}),
            ],
            "reload": [partial(self.reload, name) for name in "ab"],
        }


class Soak:
    WEIGHTS = (50, 12, 24, 10, 4)  # In the order of `Client.mix`.
    DISCONNECTS = 0.1

    def __init__(self, client: Client) -> None:
        self.outcomes: Counter[tuple[str, str]] = Counter()
        self.refusal_seconds: list[float] = []
        self._mix, self._random = client.mix(), random.Random(0)
        self._quiet: dict[Ask, object] = {}

    async def run_quietly(self) -> None:
        for asks in reversed(self._mix.values()):  # The adapters are loaded first.
            self._quiet |= {ask: await ask() for ask in asks}

    async def capacity(self, seconds: float) -> float:
        """Requests of this mix that end in a second, while the server is never idle."""
        start = time.monotonic()

        async def keep_asking() -> None:
            while time.monotonic() < start + seconds:
                await self._one(may_leave=False)

        await asyncio.gather(*(keep_asking() for _ in range(CLIENTS)))
        served = sum(count for (_, how), count in self.outcomes.items() if how != "429")
        return served / (time.monotonic() - start)

    async def overload(self, rate: float, seconds: float) -> None:
        due = start = time.monotonic()
        async with asyncio.TaskGroup() as requests:
            while (due := due + self._random.expovariate(rate)) < start + seconds:
                await asyncio.sleep(due - time.monotonic())
                requests.create_task(self._one(may_leave=True))

    async def _one(self, may_leave: bool) -> None:
        (kind,) = self._random.choices(list(self._mix), self.WEIGHTS)
        ask, start = self._random.choice(self._mix[kind]), time.monotonic()
        leaves = may_leave and self._random.random() < self.DISCONNECTS
        try:
            async with asyncio.timeout(self._random.uniform(0, 10) if leaves else None):
                outcome = "exact" if await ask() == self._quiet[ask] else "DIFFERENT"
        except TimeoutError:
            outcome = "left"
        except httpx.HTTPStatusError as error:
            outcome = str(error.response.status_code)
            self.refusal_seconds.append(time.monotonic() - start)
        except (httpx.TransportError, ValueError, KeyError) as error:
            outcome = repr(error)
        self.outcomes[kind, outcome] += 1


async def check(url: str, pid: int, minutes: int) -> bool:
    client = Client(url)
    soak = Soak(client)
    await soak.run_quietly()
    capacity = await soak.capacity(60)
    print(f"capacity: {capacity:.2f} requests/s; sending {OVERLOAD * capacity:.2f}", flush=True)

    load = asyncio.create_task(soak.overload(OVERLOAD * capacity, 60 * minutes))
    megabytes = []
    for minute in range(1, minutes + 1):
        samples = []
        for _ in range(60):
            await asyncio.sleep(1)
            samples.append(psutil.Process(pid).memory_info().rss / 1e6)
        megabytes.append(mean(samples))
        print(f"minute {minute}: {megabytes[-1]:.0f} MB", flush=True)
    await load
    with suppress(TimeoutError):
        async with asyncio.timeout(10):
            while any(map((await client.metrics()).get, GAUGES)):
                await asyncio.sleep(0.1)

    metrics, settled = await client.metrics(), megabytes[1:]  # The queue fills in the first minute.
    growth = max(settled) / settled[0] - 1
    for (kind, outcome), count in sorted(soak.outcomes.items()):
        print(f"{kind:12} {outcome:10} {count}")
    refusals = quantiles(soak.refusal_seconds, n=100)
    print(f"a refusal took {1000 * refusals[49]:.0f} ms, p99 {1000 * refusals[98]:.0f}")
    print(f"preemptions: {metrics['num_preemptions_total']:.0f}; memory: {growth:+.1%}")
    print("gauges:", {name: metrics[name] for name in GAUGES})
    proper = {outcome for _, outcome in soak.outcomes} <= {"exact", "left", "429"}
    return proper and growth <= MEMORY_TOLERANCE and not any(metrics[name] for name in GAUGES)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=int, default=10, choices=range(3, 1441), metavar="N")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        model = AutoModelForCausalLM.from_pretrained(CHAT)
        for name in "ab":
            config = LoraConfig(lora_alpha=1, target_modules="all-linear", init_lora_weights=False)
            adapted = get_peft_model(model, config)
            adapted.save_pretrained(Path(folder) / name)
            model = adapted.unload()
        with running(f"{NPUSERVE} serve {MODELS} {FLAGS} --lora-dir {folder}") as server:
            passed = asyncio.run(check(server.url, server.pid, options.minutes))
    raise SystemExit(0 if passed else "The soak failed.")


if __name__ == "__main__":
    main()
