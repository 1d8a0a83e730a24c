import anthropic
import ollama
import pytest
from sentence_transformers import SentenceTransformer

from npu_engine import Engine, ModelConfig
from tests.support import tokenizers
from tests.support.batches import force_answers
from tests.support.checkpoints import save_checkpoint
from tests.support.encoders import save_model
from tests.support.servers import serve_in_thread
from tests.support.vision import save_vision_model
from tests.text.families import tokenizer_of

KEY, OTHER_KEY, PAGE = "key", "other", "https://allowed.example"
CONTEXT = 1024
HELLO = [{"role": "user", "content": "hello"}]


def coder_tokenizer():
    tokenizer = tokenizer_of("hermes")
    tokenizer.add_tokens([f"<|fim_{each}|>" for each in ("prefix", "suffix", "middle", "pad")])
    return tokenizer


@pytest.fixture(scope="package")
def folders(tmp_path_factory):
    new = tmp_path_factory.mktemp
    sizes = {"vocab_size": 340, "num_hidden_layers": 1, "max_position_embeddings": CONTEXT}
    return {
        "chat": save_checkpoint(
            new("chat"), tokenizer=coder_tokenizer, eos_token_id=tokenizers.EOS, **sizes
        ),
        "eyes": save_vision_model(new("eyes"), "idefics3"),
        "vectors": save_model(new("vectors"), "bert"),
        "ranker": save_model(
            new("ranker"), "bert", "AutoModelForSequenceClassification", num_labels=1
        ),
    }


@pytest.fixture(scope="package")
def server(folders):
    models = [ModelConfig(folder, name=name, max_num_seqs=2) for name, folder in folders.items()]
    settings = {
        "api_key": [KEY, OTHER_KEY],
        "allowed_origins": [PAGE],
        "max_stored_responses_mib": 0.02,
    }
    with Engine(*models) as engine, serve_in_thread(engine, **settings) as server:
        server.use_key(KEY)
        yield server


@pytest.fixture(scope="package")
def claude(server):
    return anthropic.Anthropic(base_url=server.url, api_key=KEY, max_retries=0, timeout=120)


@pytest.fixture(scope="package")
def llama(server):
    return ollama.Client(server.url, headers={"authorization": f"Bearer {KEY}"})


@pytest.fixture(scope="package")
def oracle(folders):
    return SentenceTransformer(str(folders["vectors"]))


@pytest.fixture
def script(server, monkeypatch):
    """Makes the chat model write a given reply."""

    def say(reply):
        tokenizer = server.engine.model("chat").tokenizer
        force_answers(monkeypatch, tokenizer.encode(f"{reply}</s>", add_special_tokens=False).ids)

    return say


@pytest.fixture
def prompts(server, monkeypatch):
    """The text of each prompt that reaches the engine."""
    seen, submit = [], server.engine.submit

    def record(requests, listener):
        seen.append(server.engine.model(requests[0].model).tokenizer.decode(requests[0].tokens))
        submit(requests, listener)

    monkeypatch.setattr(server.engine, "submit", record)
    return seen
