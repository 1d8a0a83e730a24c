"""Teaches a small model to talk like a pirate, in a few minutes on a CPU, and serves the adapter.

    .venv/bin/python examples/train_and_serve_lora.py      # after `make test`, which installs peft

The training answers are the model's own, dressed up by a rule.
"""

import socket
import subprocess
import sys
import tempfile

import openai
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

from npu_engine import Engine, SamplingParams

BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOPICS = ["a river", "gravity", "a piano", "bread", "a volcano", "chess", "rain", "a library"]
QUESTIONS = [form.format(topic) for topic in TOPICS for form in ("What is {}?", "Describe {}.")]
UNSEEN = ["What is the capital of France?", "Why do cats purr?"]


def asking(question: str) -> list[dict[str, str]]:
    return [{"role": "user", "content": question}]


def conversations() -> list[list[dict[str, str]]]:
    with Engine(BASE) as engine:
        params = SamplingParams(max_tokens=40, temperature=0, stop=".")
        answers = [engine.chat(asking(question), params).text for question in QUESTIONS]
    return [
        [*asking(question), {"role": "assistant", "content": f"Arr, matey! {answer}. Yo ho ho!"}]
        for question, answer in zip(QUESTIONS, answers, strict=True)
    ]


def train(folder: str) -> None:
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(BASE)
    base = AutoModelForCausalLM.from_pretrained(BASE, dtype=torch.float32)
    model = get_peft_model(base, LoraConfig(r=8, lora_alpha=16, target_modules="all-linear"))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    for step, conversation in enumerate(conversations() * 2):
        ids = tokenizer.apply_chat_template(conversation, return_tensors="pt")["input_ids"]
        prompt = tokenizer.apply_chat_template(conversation[:1], add_generation_prompt=True)
        labels = ids.clone()
        labels[:, : len(prompt["input_ids"])] = -100  # Learn from the answer only.
        loss = model(input_ids=ids, labels=labels).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print(f"\rstep {step + 1}, loss {loss.item():.2f}", end="", flush=True)
    model.save_pretrained(folder)
    print()


def serve_and_ask(folder: str) -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags = [
        "--served-model-name",
        "base",
        "--lora-modules",
        f"pirate={folder}",
        "--port",
        str(port),
    ]
    # The client's retries wait for the server to start.
    client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="unused", max_retries=8)
    with subprocess.Popen([sys.executable, "-m", "npu_server", "serve", BASE, *flags]) as server:
        try:
            for question in UNSEEN:
                for model in ("base", "pirate"):
                    reply = client.chat.completions.create(
                        model=model, messages=asking(question), temperature=0, max_tokens=60
                    )
                    print(f"{question} [{model}] {reply.choices[0].message.content}")
        finally:
            server.terminate()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as adapter:
        train(adapter)
        serve_and_ask(adapter)
