"""ResNet-50 and DETR against transformers on the same cores, from an image to its answer.

python benchmarks/convolutions.py photo.jpg
"""

import argparse

import torch
import transformers
from harness import rate, report
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file

from npu_engine import Engine, ModelConfig
from npu_engine.models.families.detr import from_timm, without_timm

RESNET, DETR = "microsoft/resnet-50", "facebook/detr-resnet-50"


def load_detr() -> torch.nn.Module:
    """With transformers' own ResNet, since timm does not import beside a CPU build of torch."""
    without_timm(config := transformers.AutoConfig.from_pretrained(DETR))
    stored = load_file(hf_hub_download(DETR, "model.safetensors"))
    weights = {from_timm(name): tensor for name, tensor in stored.items()}
    return transformers.DetrForObjectDetection.from_pretrained(
        None, config=config, state_dict=weights
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("image")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    image, threads = Image.open(options.image).convert("RGB"), torch.get_num_threads()
    peers = {
        RESNET: transformers.ResNetForImageClassification.from_pretrained(RESNET),
        DETR: load_detr(),
    }
    with Engine(*map(ModelConfig, peers)) as engine:
        jobs = {RESNET: engine.media_encoder().classify, DETR: engine.detector().detect}
        for name, peer in peers.items():
            processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")

            def theirs(peer=peer, processor=processor):
                torch.set_num_threads(threads)
                pixels = processor(image, return_tensors="pt")["pixel_values"]
                with torch.inference_mode():
                    return peer(pixels.to(peer.dtype))

            ours = rate(1, lambda name=name: engine.run(jobs[name]([image])))
            for dtype in (torch.float32, torch.bfloat16):
                peer.to(dtype)
                report(
                    f"{name}, against {dtype}", ours, rate(1, theirs), options.repeats, "images/s"
                )


if __name__ == "__main__":
    main()
