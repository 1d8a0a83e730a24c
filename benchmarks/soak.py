"""Chat, audio and embeddings at three times capacity, beside a client who abuses every limit.

python benchmarks/soak.py [--minutes 30] [--launcher "systemd-run --user --scope -p MemoryMax=6G"]

It exits with 1 unless every answer equals its quiet run, a bystander is served promptly, the gauges
end at zero, and memory is flat and within what `npuserve plan` states.
"""

import argparse
import asyncio
import json
import random
import shlex
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import linear_regression, median, quantiles

import httpx
import psutil
from abuse import TEXT, VISION, Abuser, health_seconds, stream_gaps
from harness import NPUSERVE, running
from peft import LoraConfig, get_peft_model
from prometheus_client.parser import text_string_to_metric_families
from transformers import AutoModelForCausalLM

MODELS = f"{TEXT} openai/whisper-base sentence-transformers/all-MiniLM-L6-v2 {VISION}"
KEYS = CROWD, ABUSER, BYSTANDER = "crowd", "abuser", "bystander"
# A small pool, so that it fills before memory is first measured, and requests are preempted.
MODEL_FLAGS = "--num-kv-blocks 48 --max-model-len 1536 --enable-lora"
FLAGS = "--max-queued-requests 32 " + " ".join(f"--api-key {key}" for key in KEYS)
CLIPS = sorted((Path(__file__).parents[1] / "tests/support/clips").glob("*.opus"))
GAUGES = (
    "num_requests_running",
    "num_requests_waiting",
    "kv_cache_usage_perc",
    "request_memory_bytes",
)
TOPICS = ["rivers", "bread", "the moon", "chess", "volcanoes", "violins"]
SCHEMA = {"type": "array", "items": {"type": "string", "maxLength": 20}, "maxItems": 3}
OVERLOAD, CLIENTS = 3, 24
MOST_EXTRA_GAP, MOST_HEALTH_SECONDS, MOST_MIB_A_MINUTE = 0.25, 0.1, 0.5

Ask = Callable[[], Awaitable[object]]


class Client:
    def __init__(self, url: str) -> None:
        unlimited = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        key = {"authorization": f"Bearer {CROWD}"}
        self.http = httpx.AsyncClient(base_url=url, headers=key, timeout=600, limits=unlimited)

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
        chats = [(n, m, s) for n in range(8) for m in (TEXT, "a", "b") for s in (False, True)]
        return {
            "chat": [partial(self.chat, *each) for each in chats]
            + [
                partial(self.chat, n, TEXT, True, structured_outputs={"json": SCHEMA})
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


def abuse(url: str, seconds: float) -> Counter[tuple[str, str]]:
    return Abuser(url, ABUSER).run(seconds)


async def watch_memory(pid: int, minutes: int) -> list[float]:
    """Each minute's least resident MiB, which is what requests have not given back."""
    least = []
    for minute in range(1, minutes + 1):
        samples = []
        for _ in range(60):
            await asyncio.sleep(1)
            samples.append(psutil.Process(pid).memory_info().rss / 2**20)
        least.append(min(samples))
        print(f"minute {minute}: {min(samples):.0f} to {max(samples):.0f} MiB", flush=True)
    return least


def peak_mib(pid: int) -> float:
    status = dict(
        line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines()
    )
    return int(status["VmHWM"].removesuffix("kB")) / 1024


def summary(seconds: list[float]) -> str:
    each = median(seconds), quantiles(seconds, n=100, method="inclusive")[-1], max(seconds)
    return "median {:.0f} ms, p99 {:.0f}, longest {:.0f}".format(*(1000 * s for s in each))


async def check(url: str, pid: int, minutes: int, planned_mib: float) -> dict[str, bool]:
    client, seconds = Client(url), 60 * minutes
    soak = Soak(client)
    await soak.run_quietly()
    quiet_gaps = stream_gaps(url, BYSTANDER, 10)
    capacity = await soak.capacity(60)
    print(f"capacity: {capacity:.2f} requests/s; sending {OVERLOAD * capacity:.2f}", flush=True)

    with ProcessPoolExecutor(3) as pool:  # So that no client waits for another's GIL.
        apart = partial(asyncio.get_running_loop().run_in_executor, pool)
        abuses, gaps, waits, memory, _ = await asyncio.gather(
            apart(abuse, url, seconds),
            apart(stream_gaps, url, BYSTANDER, seconds),
            apart(health_seconds, url, seconds),
            watch_memory(pid, minutes),
            soak.overload(OVERLOAD * capacity, seconds),
        )
    with suppress(TimeoutError):
        async with asyncio.timeout(10):
            while any(map((await client.metrics()).get, GAUGES)):
                await asyncio.sleep(0.1)

    metrics, settled, peak = await client.metrics(), memory[minutes // 3 :], peak_mib(pid)
    creep = linear_regression(range(len(settled)), settled).slope
    for (kind, outcome), count in sorted((soak.outcomes + abuses).items()):
        print(f"{kind:14} {outcome:10} {count}")
    print(f"a refusal: {summary(soak.refusal_seconds)}")
    print(f"the bystander's gaps: {summary(gaps)}; when quiet, {summary(quiet_gaps)}")
    print(f"/health: {summary(waits)}")
    print(f"memory: a peak of {peak:.0f} MiB, {planned_mib:.0f} planned; {creep:+.2f} a minute")
    print(f"preemptions: {metrics['num_preemptions_total']:.0f}")
    return {
        "answers": {outcome for _, outcome in soak.outcomes} <= {"exact", "left", "429"},
        "abuses": not any(outcome.startswith("UNEXPECTED") for _, outcome in abuses),
        "gaps": max(gaps) <= max(quiet_gaps) + MOST_EXTRA_GAP,
        "health": max(waits) <= MOST_HEALTH_SECONDS,
        "peak memory": peak <= planned_mib,
        "flat memory": creep <= MOST_MIB_A_MINUTE,
        "gauges": not any(metrics[name] for name in GAUGES),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=int, default=30, choices=range(2, 1441), metavar="N")
    parser.add_argument("--launcher", default="", help="a command that caps the server's memory")
    parser.add_argument("--flags", default="", help="more for npuserve plan and serve")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        model = AutoModelForCausalLM.from_pretrained(TEXT)
        for name in "ab":
            config = LoraConfig(lora_alpha=1, target_modules="all-linear", init_lora_weights=False)
            adapted = get_peft_model(model, config)
            adapted.save_pretrained(Path(folder) / name)
            model = adapted.unload()
        npuserve = f"{options.launcher} {NPUSERVE}"
        arguments = f"{MODELS} {MODEL_FLAGS} {options.flags}"
        plans = subprocess.check_output(shlex.split(f"{npuserve} plan {arguments} --json"))
        planned_mib = sum(json.loads(plans.splitlines()[0])["server_memory"].values()) / 2**20
        with running(f"{npuserve} serve {arguments} {FLAGS} --lora-dir {folder}") as server:
            held = asyncio.run(check(server.url, server.pid, options.minutes, planned_mib))
    if failed := [name for name, has_held in held.items() if not has_held]:
        raise SystemExit(f"The soak failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
