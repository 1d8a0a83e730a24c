"""Live transcription against uploading: its delay, its word errors, its sessions and its memory.

python benchmarks/live.py FOLDER

The folder is as for speech_accuracy.py. Its English recordings are played in real time.
"""

import argparse
import asyncio
import base64
import io
import json
import time
import wave
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import psutil
from faster_whisper import decode_audio
from harness import MODEL_NAME, Server, npuserve, running
from openai import AsyncOpenAI
from speech import upload
from speech_accuracy import report_errors

RATE, PIECE_SECONDS, PAUSE_SECONDS = 24_000, 0.04, 1.0


@dataclass
class Turn:
    start: float
    end: float = 0.0
    stopped_at: float = 0.0
    delay: float = 0.0  # From the event that says it has stopped, to its final text.
    early: str = ""  # What came before it stopped.
    deltas: list[str] = field(default_factory=list)
    text: str = ""


def read_pcm(path: Path) -> np.ndarray:
    """With a pause after it, so that its last turn ends."""
    samples = np.pad(decode_audio(str(path), RATE), (0, int(PAUSE_SECONDS * RATE)))
    return (samples.clip(-1, 1) * 32767).astype("<i2")


def as_wav(pcm: np.ndarray) -> bytes:
    with wave.open(file := io.BytesIO(), "wb") as output:
        output.setparams((1, 2, RATE, 0, "NONE", ""))
        output.writeframes(pcm.tobytes())
    return file.getvalue()


async def play(server: Server, pcm: np.ndarray, speed: float = 1) -> list[Turn]:
    client, turns = AsyncOpenAI(base_url=f"{server.url}/v1", api_key="unused"), {}
    options = {"ping_interval": None}  # A fast sender's pings would wait behind its audio.
    async with client.realtime.connect(
        model=MODEL_NAME, websocket_connection_options=options
    ) as live:

        async def speak() -> None:
            began, size = time.perf_counter(), int(PIECE_SECONDS * RATE)
            for first in range(0, len(pcm), size):
                await asyncio.sleep(began + (first + size) / RATE / speed - time.perf_counter())
                piece = base64.b64encode(pcm[first : first + size].tobytes()).decode()
                await live.input_audio_buffer.append(audio=piece)
            await live.input_audio_buffer.clear()  # Its answer says that all has been read.

        speaking, unfinished = asyncio.create_task(speak()), {"speech"}
        while unfinished:
            event = await live.recv()
            turn = turns.get(item := getattr(event, "item_id", None))
            match event.type.rpartition(".")[2]:
                case "speech_started":
                    turns[item] = Turn(event.audio_start_ms / 1000)
                case "speech_stopped":
                    turn.end, turn.stopped_at = event.audio_end_ms / 1000, time.perf_counter()
                    turn.early = "".join(turn.deltas)
                    unfinished.add(item)
                case "delta":
                    turn.deltas.append(event.delta)
                case "completed":
                    turn.delay, turn.text = time.perf_counter() - turn.stopped_at, event.transcript
                    assert "".join(turn.deltas) == turn.text
                    unfinished.remove(item)
                case "cleared":
                    unfinished.remove("speech")
                case "error" | "failed":
                    raise SystemExit(event.error.message)
        await speaking
    return [turn for turn in turns.values() if turn.end]


def early_share(turns: list[Turn]) -> float:
    return sum(len(turn.early) for turn in turns) / sum(len(turn.text) for turn in turns)


def compare(server: Server, recordings: list[np.ndarray], said: list[str], model: str) -> None:
    texts, turns, upload_seconds = {"live": [], "turns uploaded": [], "uploaded": []}, [], []
    for pcm in recordings:
        own, uploaded = asyncio.run(play(server, pcm)), []
        for turn in own:
            data = as_wav(pcm[round(turn.start * RATE) : round(turn.end * RATE)])
            began = time.perf_counter()
            uploaded.append(upload(server, data)["text"])
            upload_seconds.append(time.perf_counter() - began)
        turns += own
        texts["live"].append(" ".join(turn.text for turn in own))
        texts["turns uploaded"].append(" ".join(uploaded))
        texts["uploaded"].append(upload(server, as_wav(pcm))["text"])
    report_errors("recordings", said, texts, model)
    delays = np.array([turn.delay for turn in turns])
    median, p90, worst = np.percentile(delays / upload_seconds, [50, 90, 100])
    print(
        f"{len(turns)} turns: median delay {np.median(delays):.2f} s, upload "
        f"{np.median(upload_seconds):.2f} s; turn by turn {median:.2f}x at the median, {p90:.2f}x "
        f"at p90, {worst:.2f}x at worst; {early_share(turns):.0%} of the text came early"
    )


def report_sessions(server: Server, talk: np.ndarray, count: int, seconds: int) -> None:
    """Each session starts at another place in the talk, and its speaker never rests."""
    starts = (len(talk) * n // count for n in range(count))
    parts = [np.roll(talk, -start)[: seconds * RATE] for start in starts]

    async def play_all() -> list[list[Turn]]:
        return await asyncio.gather(*(play(server, part) for part in parts))

    turns = [turn for own in asyncio.run(play_all()) for turn in own]
    median, p95 = np.percentile([turn.delay for turn in turns], [50, 95])
    print(
        f"{count} sessions, {len(turns)} turns: delay {median:.2f} s at the median, {p95:.2f} s "
        f"at p95; {early_share(turns):.0%} of the text came early",
        flush=True,
    )


async def report_memory(server: Server, talk: np.ndarray, speed: float) -> None:
    process, hour, sizes = psutil.Process(server.pid), np.resize(talk, 3600 * RATE), []
    playing, began = asyncio.create_task(play(server, hour, speed)), time.perf_counter()
    while not (await asyncio.wait([playing], timeout=0.5))[0]:
        sizes.append(process.memory_info().rss / 1e6)
    sixths = [round(float(np.median(part))) for part in np.array_split(sizes, 6)]
    seconds, turns = time.perf_counter() - began, len(playing.result())
    print(f"an hour in {seconds:.0f} s, {turns} turns; resident MB in each sixth: {sixths}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="openai/whisper-base")
    parser.add_argument("--flags", default="--threads 2")
    parser.add_argument("--sessions", type=int, nargs="+", default=[1, 4, 8, 12])
    parser.add_argument("--seconds", type=int, default=60, help="of each of those sessions")
    parser.add_argument("--speed", type=float, default=1, help="at which the hour is played")
    parser.add_argument("--only", choices=["compare", "sessions", "memory"])
    options = parser.parse_args()

    manifest = json.loads((options.folder / "manifest.json").read_bytes())
    entries = [entry for entry in manifest if entry["language"] == "en"]
    recordings = [read_pcm(options.folder / entry["file"]) for entry in entries]
    talk = np.concatenate([pcm for pcm in recordings if len(pcm) < 15 * RATE])
    # By default, a session would expire just before its hour had been played.
    with running(npuserve(options.model, f"--request-timeout 7200 {options.flags}")) as server:
        upload(server, as_wav(recordings[0]))
        if options.only in (None, "compare"):
            compare(server, recordings, [entry["text"] for entry in entries], options.model)
        for count in options.sessions if options.only in (None, "sessions") else ():
            report_sessions(server, talk, count, options.seconds)
        if options.only in (None, "memory"):
            asyncio.run(report_memory(server, talk, options.speed))


if __name__ == "__main__":
    main()
