"""Answer a question about a recording: transcribe it, embed and rerank its segments, then chat.

Start the server with `make serve`, and run:

    python examples/ask_a_recording.py meeting.m4a "When is the launch?"
"""

import argparse
from pathlib import Path

import numpy as np
from openai import OpenAI

CANDIDATES, QUOTED = 20, 3


def ask(client: OpenAI, recording: Path, question: str) -> None:
    # With no model named, each route takes the first one served that can do its job.
    transcript = client.audio.transcriptions.create(
        model="whisper-1", file=recording, response_format="verbose_json"
    )
    if not transcript.segments:
        raise SystemExit(f"There is no speech in {recording}.")
    segments = transcript.segments

    def embed(texts: list[str]) -> np.ndarray:
        return np.array(
            [e.embedding for e in client.embeddings.create(model=None, input=texts).data]
        )

    vectors = np.concatenate(
        [embed([s.text for s in segments[at : at + 2048]]) for at in range(0, len(segments), 2048)]
    )
    closeness = vectors @ embed([question])[0] / np.linalg.norm(vectors, axis=1)
    nearest = [segments[index] for index in np.argsort(-closeness)[:CANDIDATES]]

    body = {"query": question, "documents": [s.text for s in nearest], "top_n": QUOTED}
    ranked = client.post("/rerank", body=body, cast_to=object)["results"]
    best = sorted((nearest[result["index"]] for result in ranked), key=lambda s: s.start)
    for segment in best:
        print(f"[{segment.start:7.1f} s]{segment.text}")

    quotes = "\n".join(segment.text.strip() for segment in best)
    prompt = f"From a recording:\n{quotes}\n\nAnswer from the recording alone. {question}"
    reply = client.chat.completions.create(
        model=None, messages=[{"role": "user", "content": prompt}], temperature=0, max_tokens=100
    )
    print(f"\n{reply.choices[0].message.content}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("recording", type=Path)
    parser.add_argument("question")
    parser.add_argument("--url", default="http://127.0.0.1:8000/v1")
    options = parser.parse_args()
    ask(OpenAI(base_url=options.url, api_key="unused"), options.recording, options.question)
