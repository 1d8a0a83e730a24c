"""A model of the speed on more cores than this machine has, before any limit of memory.

    python benchmarks/schedule.py HuggingFaceTB/SmolLM2-1.7B-Instruct --quantization int8

The work is cut up as for that many threads, but one thread runs and times every task. A job then
lasts as long as its tasks would, given out in order, plus a hand-over. All other time, Python's
included, counts as serial.
"""

import argparse
import heapq
import time
from unittest.mock import patch

from threads import WORKLOADS, tokens_a_second

from npu_engine import Engine, ModelConfig
from npu_engine.device.executors import NativeExecutor


def job_seconds(tasks: list[float], threads: int, hand_over: float) -> float:
    ends = sorted(tasks[:threads])
    for task in tasks[threads:]:
        heapq.heapreplace(ends, ends[0] + task)
    return max(ends, default=0) + hand_over * (len(tasks) > 1)


def model_speed(config: ModelConfig, threads: int, workloads: list[str], hand_over: float) -> None:
    executor = NativeExecutor(threads)
    executor.device.time_tasks()
    with patch("npu_engine.engine.create_executor", lambda *_: executor), Engine(config) as engine:
        tokens_a_second(engine, 1, 128, 2)
        for name in workloads:
            executor.device.time_tasks()
            start = time.perf_counter()
            rate = tokens_a_second(engine, *WORKLOADS[name])
            seconds, jobs = time.perf_counter() - start, executor.device.time_tasks()
            serial = seconds - sum(map(sum, jobs))
            shared = sum(job_seconds(tasks, threads, hand_over) for tasks in jobs)
            print(
                f"{name}, {threads} threads: {rate * seconds / (serial + shared):.0f} tokens/s, "
                f"{seconds / (serial + shared):.1f}x the same tasks on one thread, at {rate:.1f}; "
                f"{serial / (serial + shared):.0%} of its time is serial",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 16, 64])
    parser.add_argument("--quantization")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=["prefill", "batch"])
    parser.add_argument("--hand-over-us", type=float, default=3, help="to start and join a job")
    options = parser.parse_args()
    config = ModelConfig(options.model, quantization=options.quantization, max_model_len=2048)
    for threads in options.threads:
        model_speed(config, threads, options.workloads, options.hand_over_us / 1e6)


if __name__ == "__main__":
    main()
