"""The NPUs that the emulator is modelled on. docs/npu.md says where the figures are from."""

from dataclasses import dataclass

MIB = 1 << 20
ALIGNMENT = 2 * MIB  # Of each tensor, on each device.
PROGRAM_BYTES = 256 * MIB
LANES = 64  # Chunks, head dimensions and vocabularies come in multiples of this.


@dataclass(frozen=True)
class Peak:
    """What one device can do in a second."""

    float_ops: float
    quantized_ops: float
    bytes_read: float


@dataclass(frozen=True, kw_only=True)
class Npu:
    memory: int
    default_chunk: int
    longest_eager: int  # Context, which is then one block.
    partitions: range  # The block sizes of flash attention.
    default_partition: int
    longest_window: int  # With a chunk.
    peak: Peak


NPUS = {
    "atom": Npu(
        memory=16_096 * MIB,
        default_chunk=128,
        longest_eager=32_768,
        partitions=range(1024, 32_768 + 1),
        default_partition=16_384,
        longest_window=32_768,
        peak=Peak(32e12, 128e12, 256e9),
    ),
    "rebel": Npu(
        memory=4 * 35 * 1024 * MIB,
        default_chunk=512,
        longest_eager=16_384,
        partitions=range(1024, 16_384 + 1),
        default_partition=8192,
        longest_window=32_767,
        peak=Peak(1024e12, 1024e12, 4.8e12),
    ),
}
