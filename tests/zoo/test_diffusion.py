"""Stable Diffusion XL, against diffusers' pipelines on a small random checkpoint."""

import base64
import io
import json

import diffusers
import numpy as np
import openai
import pytest
import torch
import transformers
from PIL import Image
from tokenizers.pre_tokenizers import ByteLevel

from npu_engine import DrawingParams, Engine, LoadError, ModelConfig, compile_model, plan
from npu_engine.pipelines.draw.denoising import Denoiser
from tests.support.servers import open_request, serve_in_thread, wait_until
from tests.support.vision import TOWER, picture
from tests.support.zoo import enliven

PHOTO = picture(0, (32, 32))
MASK = Image.new("L", (32, 32))
MASK.paste(255, (5, 8, 20, 30))


def save_sdxl(folder, scheduler="EulerDiscreteScheduler", in_channels=4):
    torch.manual_seed(0)
    letters = sorted(ByteLevel.alphabet())
    words = [*letters, *(f"{each}</w>" for each in letters), "<|startoftext|>", "<|endoftext|>"]
    vocabulary = {"vocab": {word: n for n, word in enumerate(words)}, "merges": []}
    ids = {"vocab_size": 514, "bos_token_id": 512, "eos_token_id": 513}
    text = transformers.CLIPTextConfig(
        **TOWER, **ids, max_position_embeddings=20, projection_dim=24
    )
    unet = diffusers.UNet2DConditionModel(
        sample_size=16,
        in_channels=in_channels,
        block_out_channels=(8, 16),
        layers_per_block=1,
        norm_num_groups=4,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        attention_head_dim=2,
        use_linear_projection=True,
        addition_embed_type="text_time",
        addition_time_embed_dim=4,
        projection_class_embeddings_input_dim=6 * 4 + 24,
        cross_attention_dim=80,
    )
    vae = diffusers.AutoencoderKL(
        block_out_channels=(8, 12),
        norm_num_groups=4,
        down_block_types=("DownEncoderBlock2D",) * 2,
        up_block_types=("UpDecoderBlock2D",) * 2,
    )
    diffusers.StableDiffusionXLPipeline(
        enliven(vae),
        enliven(transformers.CLIPTextModel(text)),
        enliven(transformers.CLIPTextModelWithProjection(text)),
        transformers.CLIPTokenizer(**vocabulary, model_max_length=20),
        transformers.CLIPTokenizer(**vocabulary, model_max_length=20, pad_token="!"),
        enliven(unet),
        getattr(diffusers, scheduler)(beta_schedule="scaled_linear", timestep_spacing="leading"),
    ).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_sdxl(tmp_path_factory.mktemp("sdxl"))


@pytest.fixture(scope="module")
def server(folder, tiny):
    models = ModelConfig(folder, name="sdxl", dtype="float32"), ModelConfig(tiny, max_num_seqs=1)
    with Engine(*models) as engine, serve_in_thread(engine) as server:
        yield server


def assert_as_diffusers(image, folder, kind, seed=7, /, **options):
    pipeline = getattr(diffusers, f"StableDiffusionXL{kind}Pipeline").from_pretrained(folder)
    options = {"num_inference_steps": 4, "guidance_scale": 5} | options
    (expected,) = pipeline("a cat", generator=torch.manual_seed(seed), **options).images
    assert np.std(expected) > 20
    assert np.abs(np.array(image, int) - np.array(expected)).max() <= 1


def images_of(reply):
    return [Image.open(io.BytesIO(base64.b64decode(each.b64_json))) for each in reply.data]


def as_file(image):
    image.save(file := io.BytesIO(), "PNG")
    return "image.png", file.getvalue()


@pytest.mark.parametrize("options", [{}, {"negative_prompt": "a dog"}, {"guidance_scale": 0}])
def test_text_to_image(server, folder, options):
    extra = {"seed": 7, "num_inference_steps": 4} | options
    reply = server.sdk.images.generate(prompt="a cat", n=2, size="32x32", extra_body=extra)
    for seed, image in enumerate(images_of(reply), 7):
        assert_as_diffusers(image, folder, "", seed, **options)
    assert server.sdk.images.generate(prompt="a cat", extra_body=extra).data == reply.data[:1]


def test_image_to_image_and_inpainting(server, folder):
    def edit(image, strength=None, **mask):
        extra = {"seed": 7, "num_inference_steps": 4} | ({"strength": strength} if strength else {})
        reply = server.sdk.images.edit(
            image=as_file(image), prompt="a cat", extra_body=extra, **mask
        )
        return images_of(reply)[0]

    assert_as_diffusers(edit(PHOTO, 0.5), folder, "Img2Img", image=PHOTO, strength=0.5)
    holes = Image.new("RGB", (32, 32))
    holes.putalpha(MASK.point(lambda level: 255 - level))
    for mask, strength in ((MASK, None), (holes, 0.75)):
        given = {"image": PHOTO, "mask_image": MASK, "strength": strength or 1}
        assert_as_diffusers(edit(PHOTO, strength, mask=as_file(mask)), folder, "Inpaint", **given)
    assert edit(holes) == edit(holes, mask=as_file(MASK))


def test_an_inpainting_unet_with_a_random_scheduler_from_an_artifact_for_an_npu(tmp_path):
    folder = save_sdxl(tmp_path / "model", "EulerAncestralDiscreteScheduler", in_channels=9)
    compile_model(ModelConfig(folder, npu="atom", dtype="float32"), tmp_path / "artifact")
    with Engine(ModelConfig(tmp_path / "artifact", device="unet=1 vae=2")) as engine:
        job = engine.diffusion_model().draw(
            "a cat", DrawingParams(seed=7, steps=4), image=PHOTO, mask=MASK
        )
        (image,) = engine.run(job)
    assert_as_diffusers(image, folder, "Inpaint", image=PHOTO, mask_image=MASK, strength=1)


def test_each_part_can_have_a_device(folder):
    (placed,) = plan(ModelConfig(folder, npu="atom", device="text_encoder=3 unet=1 vae=2"))
    programs = {d: each["programs"] >> 28 for d, each in placed.memory_by_device.items()}
    assert programs == {1: 1, 2: 2, 3: 1}


def test_chat_goes_on_meanwhile_and_a_disconnect_stops_it(server, monkeypatch):
    def never_end(*_):
        while True:
            yield

    monkeypatch.setattr(Denoiser, "_predict", never_end)
    with open_request(server, "/v1/images/generations"):
        wait_until(lambda: server.engine.stats()["sdxl"].running)
        assert len(server.events("/v1/completions", prompt="a", max_tokens=4, ignore_eos=True)) > 1
    wait_until(lambda: not server.engine.stats()["sdxl"].running)


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"size": "1024x1024"}, "size"),
        ({"n": 11}, "n"),
        ({"response_format": "url"}, "response_format"),
        ({"quality": "hd"}, "quality"),
        ({"prompt": "long " * 9}, "prompt"),
        ({"extra_body": {"num_inference_steps": 0}}, "num_inference_steps"),
        ({"extra_body": {"guidance_scale": 1, "negative_prompt": "a"}}, "negative_prompt"),
        ({"image": as_file(picture())}, "image"),
        ({"image": [as_file(PHOTO)] * 2}, "image"),
        ({"image": ("a.png", b"text")}, "image"),
        ({"image": as_file(PHOTO), "mask": ("a.png", b"text")}, "mask"),
        ({"image": as_file(PHOTO), "mask": as_file(picture())}, "mask"),
        ({"image": as_file(PHOTO), "extra_body": {"strength": 0.01}}, "strength"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_requests(server, fields, param):
    call = server.sdk.images.edit if "image" in fields else server.sdk.images.generate
    with pytest.raises(openai.BadRequestError) as refusal:
        call(**{"prompt": "a cat"} | fields)
    assert refusal.value.param == param


def test_another_pipeline_is_refused(tmp_path):
    (tmp_path / "model_index.json").write_text(json.dumps({"_class_name": "FluxPipeline"}))
    with pytest.raises(LoadError, match="FluxPipeline"):
        plan(ModelConfig(tmp_path))
