import pytest

from npu_engine import Engine, ModelConfig
from tests.support import tokenizers
from tests.support.checkpoints import save_checkpoint
from tests.support.servers import serve_in_thread


@pytest.fixture(scope="package")
def server(tiny, tmp_path_factory):
    """Serves "tiny", and "org/pieces", which has a SentencePiece tokenizer and no chat template."""
    pieces = save_checkpoint(tmp_path_factory.mktemp("pieces"), tokenizer=tokenizers.sentencepiece)
    (pieces / "chat_template.jinja").unlink()
    models = [ModelConfig(tiny, name="tiny"), ModelConfig(pieces, name="org/pieces")]
    with Engine(*models) as engine, serve_in_thread(engine) as server:
        yield server
