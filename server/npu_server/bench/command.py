"""The flags and the output of `npuserve bench`."""

import argparse
import asyncio
import json
import math
import secrets
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

import httpx
from rich.console import Console
from rich.progress import Progress
from rich.table import Table

from npu_server.bench.client import BenchError, Client
from npu_server.bench.workloads import WORKLOADS, Workload, drive, figures

__all__ = ["BenchError", "add_arguments", "run"]

_COLUMNS = {
    "output_tok_s": "output\ntok/s",
    "prompt_tok_s": "prompt\ntok/s",
    "ttft_p50_ms": "first token\np50 ms",
    "ttft_p99_ms": "first token\np99 ms",
    "itl_p50_ms": "gap\np50 ms",
    "itl_p99_ms": "gap\np99 ms",
}
_SIZES = {
    "clients": "requests in flight at once",
    "requests": "requests to send",
    "tokens_in": "tokens in each prompt",
    "tokens_out": "tokens in each answer",
}
_MOST_REQUESTS = 20_000  # Each needs a first token of its own.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("url", metavar="URL", help="the server, with or without /v1")
    add("models", nargs="+", metavar="MODEL", help="a served name; several take turns")
    add(
        "--workload",
        dest="workloads",
        nargs="+",
        action="extend",
        choices=WORKLOADS,
        help="one stream (single), 16 streams (batch), long prompts (prefill), streams among "
        "long prompts (mixed), or random arrivals (poisson); by default the first four, or "
        "poisson with --request-rate",
    )
    add("--request-rate", type=_positive(float), help="random arrivals a second (default: 1)")
    for name, text in _SIZES.items():
        add(
            "--" + name.replace("_", "-"),
            type=_positive(int),
            help=f"{text}, in place of the workload's own number",
        )
    add("--api-key", help="sent as the bearer token")
    add("--seed", help="send the same prompts as another run; the server may have them cached")
    add(
        "--extra",
        type=_json_object,
        default={},
        help="JSON merged into requests; null drops a field",
    )
    add("--json", dest="as_json", action="store_true", help="print one JSON line a workload")


def run(
    url: str,
    models: list[str],
    *,
    workloads: list[str] | None,
    request_rate: float | None,
    api_key: str | None,
    seed: str | None,
    extra: dict[str, Any],
    as_json: bool,
    **sizes: int | None,
) -> None:
    plan = _plan(workloads, request_rate, {name: size for name, size in sizes.items() if size})
    root = url.rstrip("/").removesuffix("/v1")
    seed = secrets.token_hex() if seed is None else seed
    table = Table("workload")
    for heading in _COLUMNS.values():
        table.add_column(heading, justify="right")
    for name, workload in plan.items():
        result = asyncio.run(
            _measure(
                name, workload, root, api_key, [{"model": model, **extra} for model in models], seed
            )
        )
        if as_json:
            print(json.dumps({"workload": name, **result}), flush=True)
        table.add_row(
            name, *("-" if result[key] is None else f"{result[key]:,}" for key in _COLUMNS)
        )
    if not as_json:
        Console().print(table)


def _plan(
    names: list[str] | None, rate: float | None, sizes: dict[str, int]
) -> dict[str, Workload]:
    names = names or [name for name in WORKLOADS if (name == "poisson") == (rate is not None)]
    if rate and "poisson" not in names:
        raise BenchError("--request-rate applies only to poisson; add it to --workload.")
    if "poisson" in names and "clients" in sizes:
        raise BenchError("--clients does not apply to poisson; set --request-rate instead.")
    if sizes.get("requests", 0) > _MOST_REQUESTS:
        raise BenchError(f"--requests must be at most {_MOST_REQUESTS}.")
    plan = {name: replace(WORKLOADS[name], **sizes) for name in names}
    if rate:
        plan["poisson"] = replace(plan["poisson"], rate=rate)
    return plan


async def _measure(
    name: str,
    workload: Workload,
    root: str,
    key: str | None,
    fields: list[dict[str, Any]],
    seed: str,
) -> dict[str, float | None]:
    try:
        _ = urlsplit(root).port  # Raises if it is out of range, which httpx does not check.
        http = httpx.AsyncClient(
            base_url=root,
            headers={"authorization": f"Bearer {key}"} if key else {},
            timeout=600,
            # A cap would throttle arrivals, and some servers drop idle connections.
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=0),
        )
    except (httpx.InvalidURL, ValueError) as error:
        raise BenchError(f"The URL or the key is not valid: {error}.") from error
    console = Console(stderr=True)
    # Redrawn only as requests end: the server may share this machine's cores.
    bar = Progress(
        console=console, transient=True, auto_refresh=False, disable=not console.is_terminal
    )
    async with http:
        with bar:
            task = bar.add_task(name, total=1 + workload.requests + workload.long_prompts)
            client = Client(
                http, fields, f"{name}/{seed}", lambda: bar.update(task, advance=1, refresh=True)
            )
            await client.complete(16, 4)  # Warms the server up.
            start = time.perf_counter()
            streams, long = await drive(workload, client)
            return figures(streams, long, time.perf_counter() - start)


def _positive(kind: type[float]) -> Callable[[str], float]:
    def positive_number(text: str) -> float:
        if not 0 < kind(text) < math.inf:
            raise ValueError(text)
        return kind(text)

    return positive_number


def _json_object(text: str) -> dict[str, Any]:
    try:
        return {**json.loads(text)}
    except (ValueError, TypeError) as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a JSON object") from error
