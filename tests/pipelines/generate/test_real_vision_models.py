import numpy as np
import pytest
import torch
import transformers as hf
from PIL import Image, ImageDraw

from npu_engine import Engine, SamplingParams
from tests.support.vision import oracle_logprobs

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"


def clock():
    image = Image.new("RGB", (400, 400), "white")
    draw = ImageDraw.Draw(image)
    draw.ellipse((20, 20, 380, 380), outline="black", width=12)
    for hour in range(1, 13):
        place = 200 + 145 * np.sin(hour * np.pi / 6), 200 - 145 * np.cos(hour * np.pi / 6)
        draw.text(place, str(hour), "black", anchor="mm", font_size=36)
    draw.line((200, 90, 200, 200, 280, 230), "black", 8)
    return image


def test_smolvlm():
    parts = [
        {"type": "image", "image": clock(), "detail": "low"},
        {"type": "text", "text": "Describe this image."},
    ]
    messages = [{"role": "user", "content": parts}]
    with Engine(SMOLVLM) as engine:
        answer = engine.chat(messages, SamplingParams(max_tokens=16, temperature=0, logprobs=0))
        tokens = engine.model().conversation(messages).tokens
    processor = hf.AutoProcessor.from_pretrained(SMOLVLM, backend="pil")
    text = processor.apply_chat_template(messages, add_generation_prompt=True)
    inputs = processor([[clock()]], [text], do_image_splitting=False, return_tensors="pt")
    assert tokens == inputs["input_ids"][0].tolist()
    oracle = hf.AutoModelForImageTextToText.from_pretrained(SMOLVLM, dtype=torch.float32)
    expected = oracle_logprobs(oracle, inputs, answer.token_ids).numpy()
    assert np.abs([each.logprob for each in answer.logprobs] - expected).mean() < 0.02


@pytest.mark.parametrize("name", ["google/vit-base-patch16-224", "microsoft/resnet-50"])
@torch.no_grad()
def test_a_classifiers_top_five(name):
    with Engine(name) as engine:
        (result,) = engine.run(engine.media_encoder().classify([clock()]))
    inputs = hf.AutoImageProcessor.from_pretrained(name, backend="pil")(
        clock(), return_tensors="pt"
    )
    logits = hf.AutoModelForImageClassification.from_pretrained(name)(**inputs).logits[0]
    assert np.argsort(result.probs)[:-6:-1].tolist() == logits.topk(5).indices.tolist()
    assert "clock" in result.label
