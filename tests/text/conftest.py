from functools import partial

import pytest

from npu_engine import Engine, ModelConfig
from tests.support import tokenizers
from tests.support.batches import force_answers
from tests.support.checkpoints import save_checkpoint
from tests.support.servers import serve_in_thread
from tests.text.families import FAMILIES, tokenizer_of


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    """Serves a random model for each family. They differ only in their tokenizers."""
    models = []
    for family in FAMILIES:
        folder = save_checkpoint(
            tmp_path_factory.mktemp(family),
            tokenizer=partial(tokenizer_of, family),
            vocab_size=340,
            num_hidden_layers=1,
            max_position_embeddings=2048,
            eos_token_id=tokenizers.EOS,
        )
        models.append(ModelConfig(folder, name=family, max_num_seqs=8))
    with Engine(*models) as engine, serve_in_thread(engine) as server:
        yield server


@pytest.fixture
def script(server, monkeypatch):
    """Makes a model write a given reply. Any grammar still has to accept each of its tokens."""

    def say(family, reply):
        tokenizer = server.engine.model(family).tokenizer
        # After a special token, SentencePiece adds no space.
        tokens = tokenizer.encode(f"<s>{reply}</s>", add_special_tokens=False).ids[1:]
        force_answers(monkeypatch, tokens)

    return say
