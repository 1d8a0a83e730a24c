"""Says whether models fit their devices, and what to change if they do not."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from npu_engine.config import DEVICE_COUNTS, flag
from npu_engine.device.ledger import format_bytes
from npu_engine.errors import LoadError
from npu_engine.loading.budget import Share, share_memory
from npu_engine.loading.build import Build
from npu_engine.loading.builders import build_model
from npu_engine.loading.source import ModelSource
from npu_engine.npu.rules import is_eager


@dataclass(frozen=True, kw_only=True)
class Plan:
    """How one model would be served. Bytes are those of its fullest device."""

    model: str
    npu: str
    devices: int
    fits: bool
    device_bytes: int
    spare_bytes: int  # After all the models on the device. Negative if they do not fit.
    memory: dict[str, int]  # By purpose; if it does not fit, with the fewest blocks allowed.
    max_model_len: int
    # These are None for an encoder, and the last two also if it does not fit.
    attention: str | None = None  # "paged" on the host, or else "eager" or "flash".
    block_size: int | None = None
    prefill_chunk_size: int | None = None
    max_num_seqs: int | None = None
    num_kv_blocks: int | None = None
    full_length_requests: int | None = None
    fewest_devices: int | None = None
    remedies: list[str] = field(default_factory=list)  # Flags, each of which would make it fit.
    memory_by_device: dict[int, dict[str, int]] = field(default_factory=dict)

    @property
    def problem(self) -> str | None:
        if self.fits:
            return None
        parts = ", ".join(
            f"{n.replace('_', ' ')} {format_bytes(b)}" for n, b in self.memory.items()
        )
        where = "the host" if self.npu == "host" else f"{self.devices} {self.npu}"
        advice = " or ".join(self.remedies) or (
            "a smaller model, or lower --max-num-seqs and --max-model-len together"
        )
        return (
            f"{self.model} does not fit on {where}: it needs {format_bytes(-self.spare_bytes)} "
            f"more than a device's {format_bytes(self.device_bytes)} ({parts}); try {advice}."
        )


class Planner:
    def __init__(self, sources: Sequence[ModelSource], host_bytes: int) -> None:
        self._host_bytes = host_bytes
        self.builds = [build_model(source) for source in sources]
        self.shares = share_memory(self.builds, host_bytes)

    def plan(self, index: int, count_devices: bool = False) -> Plan:
        build = self.builds[index]
        plan = plan_of(build, self.shares[index])
        if not build.config.on_host and (count_devices or not plan.fits):
            fitting = (
                n for n in DEVICE_COUNTS if self._fits(index, tensor_parallel_size=n, device=None)
            )
            plan = replace(plan, fewest_devices=next(fitting, None))
        if plan.fits:
            return plan
        changes = [("tensor_parallel_size", plan.fewest_devices), *self._changes(index, plan)]
        return replace(plan, remedies=[f"{flag(name)} {value}" for name, value in changes if value])

    def _changes(self, index: int, plan: Plan) -> Iterator[tuple[str, object]]:
        """For each setting, the least change that is enough by itself."""
        build = self.builds[index]
        config = build.config
        lower: dict[str, Sequence[Any]] = {
            "quantization": ["int8", "int4"],
            "max_model_len": [1 << n for n in range((plan.max_model_len - 1).bit_length(), 7, -1)],
        }
        if build.kv:
            lower["max_num_seqs"] = range(config.max_num_seqs - 1, 0, -1)
            lower["num_kv_blocks"] = range(
                (config.num_kv_blocks or 0) - 1, build.kv.least_pool - 1, -1
            )
            lower["max_loras"] = range(config.max_loras - 1 if config.enable_lora else 0, 0, -1)
            if plan.attention != "paged":
                lower["block_size"] = [
                    1 << n for n in range(config.block_size.bit_length() - 1, 9, -1)
                ]
        for name, values in lower.items():

            def fits(value: Any, name: str = name) -> bool:
                return self._fits(index, **{name: value})

            if isinstance(values, range):
                values = values[bisect_left(values, True, key=fits) :][:1]
            yield name, next(filter(fits, values), None)

    def _fits(self, index: int, **settings: Any) -> bool:
        builds = list(self.builds)
        try:
            builds[index] = build_model(builds[index].source.changed(**settings))
            return share_memory(builds, self._host_bytes)[index].fits
        except LoadError:  # It breaks one of the device's rules.
            return False


def plan_of(build: Build, share: Share) -> Plan:
    config, context, fits = build.config, build.context, share.fits
    memory = {d: {k: size for k, size in each.items() if size} for d, each in share.memory.items()}
    plan = Plan(
        model=config.served_name,
        npu=config.npu or "host",
        devices=int(config.tensor_parallel_size),
        fits=fits,
        device_bytes=share.capacity,
        spare_bytes=share.spare[share.tightest],
        memory=memory[share.tightest],
        memory_by_device=memory,
        max_model_len=context,
    )
    on_npu = "eager" if is_eager(config.block_size, context) else "flash"
    if build.fixed_kv:
        sizes = {"block_size": config.block_size, "prefill_chunk_size": config.prefill_chunk_size}
        alone: dict[str, Any] = {"max_num_seqs": 1, "full_length_requests": 1, **sizes}
        return replace(plan, attention=on_npu, num_kv_blocks=build.fixed_kv[0], **alone)
    if not build.kv:
        return plan
    return replace(
        plan,
        max_model_len=build.kv.context(share.num_blocks) if fits else context,
        attention="paged" if config.on_host else on_npu,
        block_size=int(config.block_size),
        prefill_chunk_size=int(config.prefill_chunk_size),
        max_num_seqs=int(config.max_num_seqs),
        num_kv_blocks=share.num_blocks if fits else None,
        full_length_requests=build.kv.full_sequences(share.num_blocks) if fits else None,
    )
