import base64
import io
import json

import numpy as np
import pytest
import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoTokenizer

from npu_engine import Engine, ModelConfig, compile_model
from npu_engine.pipelines.encode import depth, detection
from tests.support.servers import serve_in_thread
from tests.support.vision import data_url, picture
from tests.support.zoo import CLASSES, KINDS, save_zoo_model

WIDE, NARROW = picture(0, (80, 60)), picture(1, (70, 61))
LABELS = {"detr": None, "grounding-dino": ["a cat", "Dog"]}


@pytest.fixture(scope="module", autouse=True)
def _one_shape():
    """Each takes seconds to compile. The real DETR's test has them all."""
    with pytest.MonkeyPatch.context() as patch:
        for module in (depth, detection):
            patch.setattr(module, "canvases", lambda _, resized: [resized(WIDE)])
        yield


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {kind: save_zoo_model(tmp_path_factory.mktemp(kind), kind) for kind in KINDS}


@pytest.fixture(scope="module")
def server(folders):
    models = [ModelConfig(folder, name=kind, dtype="float32") for kind, folder in folders.items()]
    with Engine(*models) as engine, serve_in_thread(engine, max_images=2) as server:
        yield server


def oracle(folder, kind, images, **text):
    processor = AutoImageProcessor.from_pretrained(folder, backend="pil")
    with torch.no_grad():
        model = CLASSES[kind].from_pretrained(folder)
        return processor, model(**processor(images, return_tensors="pt"), **text)


def detect(server, kind, images, **fields):
    body = {"model": kind, "input": list(map(data_url, images)), "labels": LABELS[kind]} | fields
    return [each["detections"] for each in server.http.post("/detect", json=body).json()["data"]]


@pytest.mark.parametrize("kind", LABELS)
def test_boxes_are_those_of_transformers_on_a_padded_batch(server, folders, kind):
    images, text = [WIDE, NARROW], {}
    if LABELS[kind]:
        text = AutoTokenizer.from_pretrained(folders[kind])(
            ["a cat. dog."] * 2, return_tensors="pt"
        )
    processor, outputs = oracle(folders[kind], kind, images, **text)
    names = ["cat", "dog", "fox"]
    if text:  # [CLS] a cat . dog . [SEP]
        names, outputs.logits = ["a cat", "a cat", "Dog"], outputs.logits[..., [1, 2, 4]]
    sizes = [image.size[::-1] for image in images]
    results = processor.post_process_object_detection(outputs, 0, sizes)
    for image, found, expected in zip(
        images, detect(server, kind, images, threshold=0), results, strict=True
    ):
        order = expected["scores"].argsort(descending=True)
        assert [each["label"] for each in found] == [names[n] for n in expected["labels"][order]]
        np.testing.assert_allclose(
            [f["score"] for f in found], expected["scores"][order], atol=1e-4
        )
        boxes = expected["boxes"][order].numpy().clip(0, image.size * 2)
        np.testing.assert_allclose([each["box"] for each in found], boxes, atol=0.01)


def test_labels_and_the_threshold_narrow_what_detr_finds(server):
    (found,) = detect(server, "detr", [WIDE], labels=["fox"], threshold=0)
    assert {each["label"] for each in found} == {"fox"}
    least = found[3]["score"]
    assert detect(server, "detr", [WIDE], labels=["fox"], threshold=least) == [found[:3]]


@pytest.mark.parametrize("kind", ["dpt", "depth_anything"])
def test_depth_is_that_of_transformers_as_an_array_and_a_png(server, folders, kind):
    processor, outputs = oracle(folders[kind], kind, [WIDE])
    expected = processor.post_process_depth_estimation(outputs, [(60, 80)])[0]["predicted_depth"]
    assert expected.std() > 0.01
    body = {"model": kind, "input": data_url(WIDE)}
    (array,) = server.http.post("/depth", json=body).json()["data"]
    np.testing.assert_allclose(array["depth"], expected, atol=2e-4)
    (png,) = server.http.post("/depth", json=body | {"response_format": "png"}).json()["data"]
    image = Image.open(io.BytesIO(base64.b64decode(png["b64_png"])))
    assert (image.mode, image.size) == ("I;16", (png["width"], png["height"]))
    step = (png["max"] - png["min"]) / 65535
    np.testing.assert_allclose(png["min"] + np.array(image) * step, array["depth"], atol=step)


@pytest.mark.parametrize("kind", KINDS)
def test_an_artifact_for_an_npu_gives_the_hosts_answers(server, folders, tmp_path, kind):
    def answer(engine):
        if kind in LABELS:
            return engine.run(
                engine.detector(kind).detect([NARROW], labels=LABELS[kind], threshold=0)
            )
        return engine.run(engine.depth_estimator(kind).estimate([NARROW]))[0].tolist()

    compile_model(ModelConfig(folders[kind], dtype="float32", npu="atom"), tmp_path / "artifact")
    with Engine(ModelConfig(tmp_path / "artifact", name=kind), threads=1) as engine:
        assert answer(engine) == answer(server.engine)
        assert engine.program_stats()[kind].popitem()[1].device_seconds > 0


@pytest.mark.parametrize("size", [(1, 1), (300, 3), (2, 390), (1000, 10)])
def test_an_image_of_any_shape_is_answered_or_refused(server, size):
    for path in ("/detect", "/depth"):
        reply = server.http.post(path, json={"input": data_url(picture(0, size))})
        assert reply.status_code == 200 or reply.json()["error"]["param"] == "input"


@pytest.mark.parametrize(
    ("path", "fields", "param", "cause"),
    [
        ("/detect", {"labels": ["cow"]}, "labels", "no label 'cow'; it has cat, dog, fox"),
        ("/detect", {"labels": []}, "labels", "empty"),
        ("/detect", {"threshold": 2}, "threshold", "from 0 to 1"),
        ("/detect", {"input": []}, "input", "empty"),
        ("/detect", {"input": "a text"}, "input", "data: URL"),
        ("/detect", {"model": "dpt"}, "model", "use detr, grounding-dino"),
        ("/detect", {"model": "grounding-dino"}, "labels", "needs labels"),
        ("/detect", {"model": "grounding-dino", "labels": [" "]}, "labels", "blank"),
        ("/detect", {"model": "grounding-dino", "labels": ["\ud800"]}, "labels", "surrogate"),
        ("/detect", {"model": "grounding-dino", "labels": ["a " * 20]}, "labels", "16 tokens"),
        ("/depth", {"input": [data_url(WIDE)] * 3}, "input", "at most 2 files"),
        ("/depth", {"input": data_url(Image.new("1", (2100, 2000)))}, "response_format", "png"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_bad_requests(server, path, fields, param, cause):
    body = json.dumps({"input": data_url(WIDE)} | fields)
    reply = server.http.post(path, content=body, headers={"content-type": "application/json"})
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, param)
    assert cause in reply.json()["error"]["message"]
