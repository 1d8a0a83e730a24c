"""Chat with images on an NPU."""

from dataclasses import replace

import peft
import pytest

from npu_engine import ContextLengthError, Engine, ModelConfig, compile_model
from tests.pipelines.generate.test_images import PARAMS, TWO, chat, load
from tests.support.batches import run_together
from tests.support.vision import picture, save_vision_model


@pytest.mark.parametrize("kind", ["gemma3", "paligemma", "gemma4", "llava_next", "llava"])
def test_an_artifact_for_an_npu_gives_the_hosts_answers(tmp_path, kind):
    folder = save_vision_model(tmp_path / "model", kind)
    lora = peft.LoraConfig(
        r=4, target_modules=r".*language_model.*\.v_proj", init_lora_weights=False
    )
    peft.get_peft_model(load(folder), lora).save_pretrained(tmp_path / "adapter")
    config = ModelConfig(folder, name="base", enable_lora=True, max_num_seqs=2)
    compile_model(replace(config, npu="atom"), tmp_path / "artifact")

    def answers(config):
        with Engine(config) as engine:
            engine.load_adapter("tuned", tmp_path / "adapter")
            models = map(engine.model, ("base", "tuned", "base"))
            requests = [each.request(each.conversation(TWO), PARAMS) for each in models]
            return run_together(engine, requests), engine.program_stats()["base"]

    on_npu, stats = answers(ModelConfig(tmp_path / "artifact", name="base"))
    assert on_npu == answers(config)[0]
    assert on_npu[0] == on_npu[2] != on_npu[1]
    if kind == "gemma3":  # Three chats, with two images of 16 tokens that each take a chunk.
        image = stats["prefill_image"]
        assert (image.real_rows, image.padding_rows) == (6 * 16, 6 * (128 - 16))
    assert ("prefill_image" in stats) == ("gemma" in kind)


def test_padding_takes_room_in_the_context(tmp_path):
    config = ModelConfig(save_vision_model(tmp_path, "gemma3"), npu="atom", max_num_seqs=1)
    with Engine(config) as engine:
        model = engine.model()
        prompt = model.conversation(chat("a", picture(), "b"))
        after = len(prompt.tokens) - prompt.tiles[0].span.stop
        request = model.request(prompt, replace(PARAMS, max_tokens=None))
        assert request.max_tokens == 1024 - 2 * 128 - after
        assert len(run_together(engine, [request])[0].token_ids) == request.max_tokens
        with pytest.raises(ContextLengthError):
            model.request(model.conversation(chat(*[picture()] * 4)), PARAMS)
