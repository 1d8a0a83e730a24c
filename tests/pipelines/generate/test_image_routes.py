"""Images and sounds over HTTP, with the exported encoders against transformers."""

import base64
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import openai
import pytest
import torch
import transformers as hf

from npu_engine import Engine, ModelConfig, SamplingParams
from tests.support import tokenizers
from tests.support.checkpoints import randomize
from tests.support.servers import serve_in_thread
from tests.support.sound import RATE, encode, noise
from tests.support.vision import SQUARES, TOWER, data_url, picture, save_vision_model

URL = data_url(picture())
SIZE = {"size": {"height": 32, "width": 32}}
CROP = {"size": {"shortest_edge": 32}}


def exported():
    resnet = hf.ResNetConfig(embedding_size=8, hidden_sizes=[16, 24], depths=[1, 1], num_labels=7)
    sounds = {"num_mel_bins": 32, "max_length": 60}
    text = TOWER | {
        "vocab_size": 333,
        "max_position_embeddings": 20,
        "eos_token_id": tokenizers.EOS,
    }
    return {
        "vit": (
            hf.ViTForImageClassification(hf.ViTConfig(**SQUARES, num_labels=7)),
            hf.ViTImageProcessorPil(**SIZE),
        ),
        "resnet": (hf.ResNetForImageClassification(resnet), hf.ConvNextImageProcessorPil(**CROP)),
        "ast": (
            hf.ASTForAudioClassification(hf.ASTConfig(**TOWER, **sounds)),
            hf.ASTFeatureExtractor(**sounds),
        ),
        "clip": (
            hf.CLIPModel(hf.CLIPConfig(text_config=text, vision_config=SQUARES, projection_dim=24)),
            hf.CLIPImageProcessorPil(**CROP, crop_size=SIZE["size"]),
        ),
    }


class Gallery(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        self.send_response(302 if self.path == "/moved" else 200)
        self.send_header("Location", "/picture")
        self.end_headers()
        self.wfile.write(bytes(300_000) if self.path == "/large" else base64.b64decode(URL[22:]))


@pytest.fixture(scope="module")
def gallery():
    with HTTPServer(("127.0.0.1", 0), Gallery) as gallery:
        gallery.asked, gallery.host = [], f"127.0.0.1:{gallery.server_port}"
        threading.Thread(target=gallery.serve_forever).start()
        yield gallery
        gallery.shutdown()


@pytest.fixture(scope="module")
def server(tmp_path_factory, gallery):
    torch.manual_seed(0)
    oracles, folders = exported(), {}
    tokenizer = tokenizers.byte_level()
    tokenizer.backend_tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single="<s> $A </s>", special_tokens=[("<s>", tokenizers.BOS), ("</s>", tokenizers.EOS)]
    )
    for name, (model, processor) in oracles.items():
        folders[name] = tmp_path_factory.mktemp(name)
        for buffer in (b for n, b in model.named_buffers() if "running" in n):
            buffer += torch.rand_like(buffer)
        for part in (randomize(model), processor, tokenizer):
            part.save_pretrained(folders[name])
    folders["chat"] = save_vision_model(tmp_path_factory.mktemp("chat"), "idefics3")
    configs = [ModelConfig(f, name=n, dtype="float32", max_num_seqs=1) for n, f in folders.items()]
    limits = {"max_images": 3, "max_image_megabytes": 0.2, "max_image_pixels": 10_000}
    with (
        Engine(*configs) as engine,
        serve_in_thread(engine, allowed_media_domains=[gallery.host], **limits) as server,
    ):
        server.oracles, server.tokenizer = oracles, tokenizer
        yield server


def ask(server, *urls, **image):
    parts = [{"type": "image_url", "image_url": {"url": url, **image}} for url in urls]
    messages = [{"role": "user", "content": [*parts, {"type": "text", "text": "hello"}]}]
    return server.sdk.chat.completions.create(model="chat", messages=messages, seed=1, max_tokens=9)


@pytest.mark.parametrize("name", ["vit", "resnet", "ast"])
@torch.no_grad()
def test_classifiers(server, name):
    model, processor = server.oracles[name]
    if name == "ast":
        sounds = [noise(0.3), noise(2, seed=1)]
        inputs = processor(sounds, sampling_rate=RATE, return_tensors="pt")
        urls = [f"data:audio/wav;base64,{base64.b64encode(encode(s)).decode()}" for s in sounds]
    else:
        images = [picture(1), picture(2, (40, 90))]
        inputs, urls = processor(images, return_tensors="pt"), list(map(data_url, images))
    data = server.http.post("/classify", json={"model": name, "input": urls}).json()["data"]
    expected = model(**inputs).logits.softmax(-1)
    np.testing.assert_allclose([each["probs"] for each in data], expected, atol=1e-5)
    assert [each["label"] for each in data] == [f"LABEL_{n}" for n in expected.argmax(-1)]


@torch.no_grad()
def test_clip(server):
    model, processor = server.oracles["clip"]
    data = server.sdk.embeddings.create(model="clip", input=["the lazy dog", URL]).data
    ids = server.tokenizer("the lazy dog", return_tensors="pt")["input_ids"]
    expected = model(input_ids=ids, **processor(picture(), return_tensors="pt"))
    np.testing.assert_allclose(data[0].embedding, expected.text_embeds[0], atol=1e-5)
    np.testing.assert_allclose(data[1].embedding, expected.image_embeds[0], atol=1e-5)
    assert server.sdk.embeddings.create(model="clip", input="Data: a, b").data
    with pytest.raises(openai.BadRequestError, match="maximum context length is 20"):
        server.sdk.embeddings.create(model="clip", input="zq" * 20)


def test_chat_responses_and_the_library_agree(server, gallery):
    content = [{"type": "image", "image": picture()}, {"type": "text", "text": "hello"}]
    params = SamplingParams(seed=1, max_tokens=9)
    text = server.engine.chat([{"role": "user", "content": content}], params, model="chat").text
    wrapped = URL[:22] + base64.encodebytes(base64.b64decode(URL[22:])).decode().rstrip("=\n")
    for url in (URL, wrapped, f"http://{gallery.host}/picture"):
        assert ask(server, url).choices[0].message.content == text
    parts = [{"type": "input_image", "image_url": URL}, {"type": "input_text", "text": "hello"}]
    options = {"model": "chat", "max_output_tokens": 9, "extra_body": {"seed": 1}}
    response = server.sdk.responses.create(input=[{"role": "user", "content": parts}], **options)
    assert response.output_text == text
    assert ask(server, URL, detail="low").usage.prompt_tokens < response.usage.input_tokens / 2


@pytest.mark.parametrize(
    ("urls", "cause", "asked"),
    [
        ([URL] * 4, "at most 3", []),
        ([data_url(picture(size=(90, 90)))] * 3, "the limit is 3,800", []),
        ([data_url(picture(size=(101, 100)))], "10,100 pixels", []),
        (["data:image/png;base64," + "A" * 300_000], "0.2 MB", []),
        (["data:image/png;base64,AAAA"], "not a JPEG", []),
        (["data:image/png,abc"], "must be base64", []),
        (["picture.png"], "data: URL", []),
        (["http://localhost:{port}/picture"], "--allowed-media-domains", []),
        (["http://{host}@localhost:{port}/picture"], "--allowed-media-domains", []),
        (["http://{host}/moved"], "no redirect", ["/moved"]),
        (["http://{host}/large"], "0.2 MB", ["/large"]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_refusals(server, gallery, urls, cause, asked):
    gallery.asked.clear()
    with pytest.raises(openai.BadRequestError, match=cause):
        ask(server, *(url.format(host=gallery.host, port=gallery.server_port) for url in urls))
    assert gallery.asked == asked


def test_a_fetch_has_a_deadline(server, gallery, monkeypatch):
    def drip(handler):
        with suppress(OSError):
            handler.wfile.write(b"HTTP/1.0 200 OK\r\n")
            for _ in range(600):
                handler.wfile.write(b"X-Wait: more\r\n")
                time.sleep(0.05)

    monkeypatch.setattr(Gallery, "do_GET", drip)
    monkeypatch.setattr("npu_server.api.media._FETCH_SECONDS", 0.3)
    with pytest.raises(openai.BadRequestError, match="TimeoutError"):
        ask(server, f"http://{gallery.host}/picture")
