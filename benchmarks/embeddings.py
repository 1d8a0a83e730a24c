"""Embeddings over HTTP, against sentence-transformers and onnxruntime with no HTTP.

python benchmarks/embeddings.py
"""

import argparse
import base64
import random
from collections.abc import Callable
from functools import partial
from pydoc_data.topics import topics

import httpx
import numpy as np
import onnxruntime
import torch
from harness import Server, npuserve, rate, report, running
from huggingface_hub import hf_hub_download
from sentence_transformers import SentenceTransformer
from transformers import AutoTokenizer

MODEL, ONNX_MODEL = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"


def mixed_texts(count: int = 512) -> list[str]:
    """Runs of 8 to 200 tokens of Python's language reference, in no order."""
    tokenizer, choose = AutoTokenizer.from_pretrained(MODEL), random.Random(0)
    corpus = " ".join(" ".join(topics.values()).split())
    spans = tokenizer.backend_tokenizer
    spans.no_truncation()
    offsets = spans.encode(corpus, add_special_tokens=False).offsets
    firsts = [choose.randrange(len(offsets) - 200) for _ in range(count)]
    return [corpus[offsets[i][0] : offsets[i + choose.randint(6, 198) - 1][1]] for i in firsts]


def served(server: Server, texts: list[str]) -> np.ndarray:
    body = {"input": texts, "encoding_format": "base64"}
    reply = httpx.post(f"{server.url}/v1/embeddings", json=body, timeout=None).raise_for_status()
    vectors = [base64.b64decode(entry["embedding"]) for entry in reply.json()["data"]]
    return np.frombuffer(b"".join(vectors), np.float32).reshape(len(texts), -1)


def onnx_embedder(threads: int) -> Callable[[list[str]], np.ndarray]:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    path = hf_hub_download(ONNX_MODEL, "onnx/model_quantized.onnx")
    session, tokenizer = (
        onnxruntime.InferenceSession(path, settings),
        AutoTokenizer.from_pretrained(MODEL),
    )

    def embed(texts: list[str]) -> np.ndarray:
        """Sorted by their number of tokens, in batches of 8, where it is fastest."""
        encoded = tokenizer(texts)
        order = np.argsort([len(ids) for ids in encoded["input_ids"]])
        vectors = np.empty((len(texts), 384), np.float32)
        for batch in order.reshape(-1, 8):
            rows = {name: [values[i] for i in batch] for name, values in encoded.items()}
            inputs = dict(tokenizer.pad(rows, return_tensors="np"))
            states = session.run(None, inputs)[0]
            vectors[batch] = (states * inputs["attention_mask"][..., None]).sum(axis=1)
        return vectors

    return embed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)

    texts = mixed_texts()
    exact = SentenceTransformer(MODEL).encode(texts)
    narrow = SentenceTransformer(MODEL, model_kwargs={"dtype": torch.bfloat16})
    peers = {
        "bf16 against sentence-transformers": ("", narrow.encode),
        "int8 against onnxruntime": ("--quantization int8", onnx_embedder(options.threads)),
    }
    for name, (flags, peer) in peers.items():
        with running(npuserve(MODEL, f"--threads {options.threads} {flags}")) as server:
            sides = partial(served, server, texts), partial(peer, texts)
            report(name, *(rate(len(texts), side) for side in sides), options.repeats, "texts/s")
            cosines = [(v * exact).sum(1) / np.linalg.norm(v, axis=1) for v in (s() for s in sides)]
            print("  worst cosine to float32: {:.4f} against {:.4f}".format(*map(min, cosines)))


if __name__ == "__main__":
    main()
