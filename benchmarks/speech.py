"""Whisper over HTTP against faster-whisper with no HTTP, and the memory that an hour takes.

python benchmarks/speech.py CLIP LONG_FILE
"""

import argparse
import io
import tempfile
import threading
import time
from functools import partial
from pathlib import Path

import av
import httpx
import numpy as np
import psutil
from ctranslate2.converters import TransformersConverter
from faster_whisper import BatchedInferencePipeline, WhisperModel, decode_audio
from harness import Server, npuserve, rate, report, running

RATE = 16_000


def load_peer(model: str, threads: int) -> WhisperModel:
    with tempfile.TemporaryDirectory() as folder:
        files = ["tokenizer.json", "preprocessor_config.json"]
        TransformersConverter(model, copy_files=files).convert(folder, force=True)
        return WhisperModel(folder, "cpu", compute_type="int8", cpu_threads=threads)


def upload(server: Server, data: bytes, **fields: object) -> dict:
    url = f"{server.url}/v1/audio/transcriptions"
    return (
        httpx.post(url, files={"file": data}, data=fields, timeout=None).raise_for_status().json()
    )


def looped(path: Path, seconds: int) -> bytes:
    return as_flac(np.resize(decode_audio(str(path)), seconds * RATE))


def as_flac(samples: np.ndarray) -> bytes:
    file = io.BytesIO()
    with av.open(file, "w", format="flac") as output:
        stream = output.add_stream("flac", rate=RATE, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
        frame.sample_rate = RATE
        output.mux(stream.encode(frame) + stream.encode(None))
    return file.getvalue()


def report_memory(server: Server, hour: bytes) -> None:
    """Against a server that has served nothing yet."""
    process = psutil.Process(server.pid)
    before = peak = process.memory_info().rss
    start, uploading = time.perf_counter(), threading.Thread(target=upload, args=(server, hour))
    uploading.start()
    while uploading.is_alive():
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.1)
    print(f"an hour: {time.perf_counter() - start:.0f} s, {(peak - before) / 1e6:.0f} MB more")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("clip", type=Path)
    parser.add_argument("long", type=Path, help="it is looped to 120 s, and to an hour")
    parser.add_argument("--model", default="openai/whisper-base")
    parser.add_argument("--flags", default="")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--beam-size", type=int, default=1, help="for both sides")
    parser.add_argument("--memory", action="store_true", help="also transcribe an hour")
    options = parser.parse_args()

    peer = load_peer(options.model, options.threads)
    cases = {
        "clip": (options.clip.read_bytes(), peer),
        "120 s, against the batched pipeline": (
            looped(options.long, 120),
            BatchedInferencePipeline(peer),
        ),
    }
    fields = {"language": "en", "beam_size": options.beam_size}
    command = npuserve(options.model, f"--threads {options.threads} {options.flags}")
    with running(command) as server:
        for name, (data, pipeline) in cases.items():

            def theirs(data=data, pipeline=pipeline) -> object:
                return list(pipeline.transcribe(io.BytesIO(data), **fields)[0])

            seconds = len(decode_audio(io.BytesIO(data))) / RATE
            sides = (
                rate(seconds, partial(upload, server, data, **fields)),
                rate(seconds, theirs),
            )
            report(name, *sides, options.repeats, "s of audio a second")
    if not options.memory:
        return
    with running(command) as server:
        report_memory(server, looped(options.long, 3600))


if __name__ == "__main__":
    main()
