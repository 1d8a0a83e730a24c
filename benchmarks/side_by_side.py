"""A chat stream's gaps while a long transcription and a bulk embedding job both run.

python benchmarks/side_by_side.py LONG_FILE
"""

import argparse
import threading
import time
from pathlib import Path

import httpx
from embeddings import MODEL, mixed_texts, served
from harness import NPUSERVE, running
from speech import looped, upload

CHAT, SPEECH = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai/whisper-base"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("long", type=Path, help="it is looped to half an hour")
    options = parser.parse_args()

    audio, texts = looped(options.long, 1800), mixed_texts(2048)
    with running(f"{NPUSERVE} serve {CHAT} {SPEECH} {MODEL}") as server:
        measured = threading.Event()

        def embed_until_measured() -> None:
            while not measured.is_set():
                served(server, texts)

        transcribing = threading.Thread(target=upload, args=(server, audio))
        loads = [transcribing, threading.Thread(target=embed_until_measured)]
        for load in loads:
            load.start()
        time.sleep(2)
        result = server.bench("single", "--requests", "3", models=[CHAT])
        if not transcribing.is_alive():
            raise SystemExit("The transcription ended before the chat did.")
        measured.set()
        start = time.perf_counter()
        httpx.post(f"{server.url}/v1/embeddings", json={"input": "A small one."}).raise_for_status()
        print(result, f"\none more text took {1000 * (time.perf_counter() - start):.0f} ms")
        for load in loads:
            load.join()


if __name__ == "__main__":
    main()
