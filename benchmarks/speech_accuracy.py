"""Word error rates and word times, against transformers and faster-whisper, all greedy.

python benchmarks/speech_accuracy.py FOLDER

The folder's manifest.json lists recordings as {"file", "text", "language"}. English ones count.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

import jiwer
import numpy as np
from faster_whisper import decode_audio
from harness import npuserve, running
from speech import RATE, load_peer, upload
from transformers import AutoTokenizer, pipeline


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="openai/whisper-base")
    options = parser.parse_args()

    manifest = json.loads((options.folder / "manifest.json").read_bytes())
    entries = [entry for entry in manifest if entry["language"] == "en"]
    paths = [options.folder / entry["file"] for entry in entries]
    texts, timed = defaultdict(list), defaultdict(list)
    fields = {"response_format": "verbose_json", "timestamp_granularities[]": "word"}
    for name, flags in (("bf16", ""), ("int8", "--quantization int8")):
        with running(npuserve(options.model, flags)) as server:
            replies = [upload(server, path.read_bytes(), **fields) for path in paths]
        texts[f"npuserve {name}"] = [reply["text"] for reply in replies]
        timed[name] = [reply["words"] for reply in replies]

    oracle, peer = (
        pipeline("automatic-speech-recognition", options.model),
        load_peer(options.model, 2),
    )
    errors = defaultdict(list)
    for index, path in enumerate(paths):
        samples = decode_audio(str(path), RATE)
        result = oracle(samples, return_timestamps="word", generate_kwargs={"num_beams": 1})
        texts["transformers"].append(result["text"])
        segments, _ = peer.transcribe(samples, beam_size=1)
        texts["faster-whisper int8"].append("".join(segment.text for segment in segments))
        for name, words in timed.items():
            errors[name] += time_errors(words[index], result["chunks"])

    normalize = AutoTokenizer.from_pretrained(options.model).normalize
    said = [normalize(entry["text"]) for entry in entries]
    print(f"{len(said)} recordings, {sum(len(text.split()) for text in said)} words")
    for name, heard in texts.items():
        print(f"{name}: word error rate {jiwer.wer(said, list(map(normalize, heard))):.2%}")
    for name, seconds in errors.items():
        median, worst = np.percentile(seconds, [50, 95])
        print(f"{name} word times against transformers: median {median:.2f} s, p95 {worst:.2f} s")


if __name__ == "__main__":
    main()
