"""`npuserve compile` and `npuserve plan`."""

import gc
import json
import shlex
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from rich.bar import Bar
from rich.console import Console
from rich.table import Table

from npu_server.cli.display import showing_progress
from npu_server.http import logs
from npu_server.settings import Settings, StartupError
from npu_server.startup import as_startup_errors, model_configs

if TYPE_CHECKING:
    from npu_engine import Forecast, Plan

TRAFFIC_FLAGS = {
    "request_rate": (float, "arrivals a second, at one replica (default: 1)"),
    "tokens_in": (int, "tokens in each prompt (default: 128)"),
    "tokens_out": (int, "tokens in each answer (default: 128)"),
    "requests": (int, "requests to simulate (default: 256)"),
    "shared_prefix": (int, "how many tokens all prompts start with (default: none)"),
    "trace": (Path, "a file of recorded requests, in place of made-up ones"),
    "target_rate": (float, "the rate to count replicas for (default: --request-rate)"),
}
_LIBRARY_BYTES, _TOKENIZER_BYTES = 512 << 20, 192 << 20  # Estimates.
_PLOTTED = {
    "output_tok_s": "tokens/s",
    "ttft_p99_ms": "first token p99 ms",
    "itl_p99_ms": "gap p99 ms",
}


def compile_command(settings: Settings, output: Path) -> None:
    logs.configure("text")
    with showing_progress(settings) as listener:
        (config,) = model_configs(settings)
        gc.enable()
        from npu_engine import Progress, compile_model, reporting

        with as_startup_errors(), reporting(config.served_name, listener):
            compile_model(config, output)
        listener(Progress(config.served_name, "ready"))
    print(f"Compiled. To serve it: npuserve serve {shlex.quote(str(output))}")


def plan_command(settings: Settings, traffic: dict[str, float] | None, as_json: bool) -> None:
    if traffic is not None and len(settings.models) != 1:
        raise StartupError("--simulate takes one model.")
    logs.configure("text")  # A GGUF model has to be downloaded, and the log says so.
    configs = model_configs(settings)
    gc.enable()
    from npu_engine import Traffic, plan, simulate

    with as_startup_errors():
        plans, forecast = plan(*configs), None
        if traffic is not None and plans[0].fits:
            forecast = simulate(configs[0], Traffic(**traffic), settings.threads)  # type: ignore[arg-type]
    console = Console(markup=False, highlight=False, emoji=False)
    server = _server_memory(plans, settings)
    extras: dict[str, object] = {"server_memory": server} if server else {}
    extras |= {"simulation": asdict(forecast)} if forecast else {}
    for each in plans:
        if as_json:
            print(json.dumps(asdict(each) | extras))
        else:
            _print_plan(console, each)
    if server and not as_json:
        parts = ", ".join(f"{purpose} {size / 2**20:,.0f}" for purpose, size in server.items())
        console.print(f"The server takes up to {sum(server.values()) / 2**20:,.0f} MiB: {parts}.\n")
    if forecast and not as_json:
        _print_forecast(console, forecast)
    if not all(each.fits for each in plans):
        sys.exit(1)


def _server_memory(plans: "list[Plan]", settings: Settings) -> dict[str, int] | None:
    """Bytes by purpose. A plan for an NPU does not say what its emulation takes."""
    from npu_server.http.admission import request_memory

    if not all(each.fits and each.npu == "host" for each in plans):
        return None
    return {
        "models": sum(sum(each.memory.values()) for each in plans),
        "requests": request_memory(settings, plans[0].spare_bytes),
        "libraries": _LIBRARY_BYTES + _TOKENIZER_BYTES * len(plans),
    }


def _print_plan(console: Console, plan: "Plan") -> None:
    where = "the host" if plan.npu == "host" else f"{plan.devices} {plan.npu}"
    console.print(f"{plan.model} on {where}", style="bold")
    table = Table("a device's memory", "MiB", "", box=None)
    table.columns[1].justify = "right"
    others = plan.device_bytes - plan.spare_bytes - sum(plan.memory.values())
    sizes = plan.memory | {"other_models": others, "free": max(plan.spare_bytes, 0)}
    for purpose, size in (sizes | {"capacity": plan.device_bytes}).items():
        if size:
            bar = Bar(max(plan.device_bytes, 1), 0, size, width=30)
            table.add_row(purpose.replace("_", " "), f"{size / 2**20:,.0f}", bar)
    console.print(table)
    used = (f"{d}: {sum(m.values()) / 2**20:,.0f}" for d, m in plan.memory_by_device.items())
    facts = {
        "context": plan.max_model_len > 1 and f"{plan.max_model_len:,} tokens",
        "attention": plan.attention and f"{plan.attention}, in chunks of {plan.prefill_chunk_size}",
        "KV blocks": plan.num_kv_blocks and f"{plan.num_kv_blocks:,} of {plan.block_size:,} tokens",
        "requests at once": plan.num_kv_blocks
        and f"{plan.full_length_requests} at full length, and up to {plan.max_num_seqs}",
        "fewest devices": plan.fewest_devices,
        "MiB by device": plan.npu != "host" and ", ".join(used),
    }
    for name, fact in facts.items():
        if fact:
            console.print(f" {name:18} {fact}")
    console.print(plan.problem or "It fits.", end="\n\n")


def _print_forecast(console: Console, forecast: "Forecast") -> None:
    at = forecast.estimate
    gaps = f"; gap {at.itl_p50_ms:,.1f} ms, p99 {at.itl_p99_ms:,.1f}" if at.itl_p99_ms else ""
    console.print(f"Estimates for one replica at {at.request_rate:g} requests/s", style="bold")
    console.print(
        f" {at.output_tok_s:,.0f} tokens/s; first token {at.ttft_p50_ms:,.1f} ms, "
        f"p99 {at.ttft_p99_ms:,.1f}{gaps}\n"
    )
    rows = sorted([at, *forecast.sweep], key=lambda each: each.request_rate)
    table = Table("requests/s", *_PLOTTED.values(), box=None)
    for row in rows:
        cells = []
        for name in _PLOTTED:
            value, largest = getattr(row, name) or 0, max(getattr(each, name) or 0 for each in rows)
            cells.append(cell := Table.grid(padding=(0, 1)))
            cell.add_row(f"{value:9,.0f}", Bar(largest or 1, 0, value, width=10))
        table.add_row(f"{row.request_rate:.3g}{' <' if row is at else ''}", *cells)
    console.print(table)
    console.print(
        f"\nA replica can finish {forecast.capacity:.3g} requests/s. With a fifth to spare, "
        f"{forecast.target_rate:g} requests/s needs {forecast.replicas}."
    )
