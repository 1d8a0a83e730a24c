"""Word error rates and word times, against transformers and faster-whisper, with equal beams.

python benchmarks/speech_accuracy.py FOLDER

The folder's manifest.json lists recordings as {"file", "text", "language"}. English ones count.
They are transcribed one by one, and then shuffled into long recordings of mixed speakers.
"""

import argparse
import io
import json
from collections import defaultdict
from pathlib import Path

import jiwer
import numpy as np
from faster_whisper import BatchedInferencePipeline, decode_audio
from harness import npuserve, running
from speech import RATE, as_flac, load_peer, upload
from transformers import AutoTokenizer, pipeline

MIXED_SECONDS, LONGEST_CLIP_SECONDS, PAUSE_SECONDS = 80, 15, 0.3


def time_errors(ours: list[dict], theirs: list[dict]) -> list[float]:
    """Of the starts and ends of the words on which the two agree."""
    spelled = [[each["word"] for each in ours], [each["text"].strip() for each in theirs]]
    (runs,) = jiwer.process_words(*map(" ".join, spelled)).alignments
    return [
        abs(
            ours[run.ref_start_idx + step][edge]
            - theirs[run.hyp_start_idx + step]["timestamp"][side]
        )
        for run in runs
        if run.type == "equal"
        for step in range(run.ref_end_idx - run.ref_start_idx)
        for side, edge in enumerate(("start", "end"))
    ]


def mix_speakers(clips: list[tuple[np.ndarray, str]], seed: int) -> tuple[bytes, str]:
    """A long recording of clips in a random order, and its text."""
    short = [clip for clip in clips if len(clip[0]) <= LONGEST_CLIP_SECONDS * RATE]
    parts, texts = [], []
    for index in np.random.default_rng(seed).permutation(len(short)):
        samples, text = short[index]
        parts += [samples, np.zeros(int(PAUSE_SECONDS * RATE), np.float32)]
        texts.append(text)
        if sum(map(len, parts)) >= MIXED_SECONDS * RATE:
            break
    return as_flac(np.concatenate(parts)), " ".join(texts)


def report_errors(title: str, said: list[str], texts: dict[str, list[str]], model: str) -> None:
    normalize = AutoTokenizer.from_pretrained(model).normalize
    said = list(map(normalize, said))
    print(f"{len(said)} {title}, {sum(len(text.split()) for text in said)} words")
    for name, heard in texts.items():
        errors = jiwer.process_words(said, list(map(normalize, heard)))
        counts = f"{errors.deletions} words lost, {errors.insertions} added"
        print(f"{name}: word error rate {errors.wer:.2%} ({counts})", flush=True)


def compare_mixed(paths: list[Path], entries: list[dict], options: argparse.Namespace) -> None:
    clips = [(decode_audio(str(p), RATE), e["text"]) for p, e in zip(paths, entries, strict=True)]
    files, said = zip(*(mix_speakers(clips, seed) for seed in range(options.mixed)), strict=True)
    with running(npuserve(options.model, f"--threads {options.threads}")) as server:
        texts = {
            "npuserve bf16": [
                upload(server, data, beam_size=options.beam_size)["text"] for data in files
            ]
        }
    peer = load_peer(options.model, options.threads)
    for name, model in (("int8", peer), ("int8, batched", BatchedInferencePipeline(peer))):
        results = (
            model.transcribe(io.BytesIO(data), beam_size=options.beam_size)[0] for data in files
        )
        texts[f"faster-whisper {name}"] = ["".join(s.text for s in each) for each in results]
    report_errors("long recordings of mixed speakers", list(said), texts, options.model)


def compare_singly(paths: list[Path], entries: list[dict], options: argparse.Namespace) -> None:
    texts, timed = defaultdict(list), defaultdict(list)
    fields = {"response_format": "verbose_json", "timestamp_granularities[]": "word"}
    fields["beam_size"] = options.beam_size
    for name, flags in (("bf16", ""), ("int8", "--quantization int8")):
        with running(npuserve(options.model, f"--threads {options.threads} {flags}")) as server:
            replies = [upload(server, path.read_bytes(), **fields) for path in paths]
        texts[f"npuserve {name}"] = [reply["text"] for reply in replies]
        timed[name] = [reply["words"] for reply in replies]

    oracle, peer = (
        pipeline("automatic-speech-recognition", options.model),
        load_peer(options.model, options.threads),
    )
    errors = defaultdict(list)
    for index, path in enumerate(paths):
        samples = decode_audio(str(path), RATE)
        result = oracle(
            samples, return_timestamps="word", generate_kwargs={"num_beams": options.beam_size}
        )
        texts["transformers"].append(result["text"])
        segments, _ = peer.transcribe(samples, beam_size=options.beam_size)
        texts["faster-whisper int8"].append("".join(segment.text for segment in segments))
        for name, words in timed.items():
            errors[name] += time_errors(words[index], result["chunks"])

    report_errors("recordings", [entry["text"] for entry in entries], texts, options.model)
    for name, seconds in errors.items():
        median, worst = np.percentile(seconds, [50, 95])
        print(f"{name} word times against transformers: median {median:.2f} s, p95 {worst:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="openai/whisper-base")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--mixed", type=int, default=12, help="how many long recordings to make")
    parser.add_argument("--beam-size", type=int, default=1)
    parser.add_argument("--only", choices=["single", "mixed"])
    options = parser.parse_args()

    manifest = json.loads((options.folder / "manifest.json").read_bytes())
    entries = [entry for entry in manifest if entry["language"] == "en"]
    paths = [options.folder / entry["file"] for entry in entries]
    if options.only != "mixed":
        compare_singly(paths, entries, options)
    if options.only != "single":
        compare_mixed(paths, entries, options)


if __name__ == "__main__":
    main()
