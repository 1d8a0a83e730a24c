from pathlib import Path

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file

from npu_engine import Engine, ModelConfig
from npu_engine.models.families.detr import from_timm, without_timm
from tests.support.servers import serve_in_thread
from tests.support.vision import data_url

DETR = "facebook/detr-resnet-50"
PHOTO = Image.open(Path(__file__).parents[1] / "support/pictures/coffee.jpg")


def load_oracle():
    without_timm(config := transformers.AutoConfig.from_pretrained(DETR))
    stored = load_file(hf_hub_download(DETR, "model.safetensors"))
    weights = {from_timm(name): tensor for name, tensor in stored.items()}
    return transformers.DetrForObjectDetection.from_pretrained(
        None, config=config, state_dict=weights
    )


def test_it_finds_what_transformers_does_in_a_photo_of_each_shape():
    photos = [PHOTO, PHOTO.crop((90, 0, 490, 400)), PHOTO.crop((140, 0, 440, 400))]
    processor, oracle = (
        transformers.AutoImageProcessor.from_pretrained(DETR, backend="pil"),
        load_oracle(),
    )
    with Engine(ModelConfig(DETR, dtype="float32")) as engine, serve_in_thread(engine) as server:
        body = {"input": list(map(data_url, photos)), "labels": ["cup", "spoon"], "threshold": 0.9}
        data = server.http.post("/detect", json=body).json()["data"]
    for photo, reply in zip(photos, data, strict=True):
        with torch.no_grad():
            outputs = oracle(**processor(photo, return_tensors="pt"))
        (result,) = processor.post_process_object_detection(outputs, 0.9, [photo.size[::-1]])
        names = [oracle.config.id2label[n] for n in result["labels"].tolist()]
        expected = dict(zip(names, result["boxes"].tolist(), strict=True))
        assert "cup" in expected
        assert {each["label"] for each in reply["detections"]} == expected.keys() - {"dining table"}
        for found in reply["detections"]:
            np.testing.assert_allclose(found["box"], expected[found["label"]], atol=1)
