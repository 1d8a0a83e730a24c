"""Small random detectors and models of depth."""

import copy

import torch
import transformers
from transformers import AutoConfig, AutoModelForDepthEstimation

from tests.support.vision import TOWER

_SIZE = {"size": {"shortest_edge": 96, "longest_edge": 160}}
_DETR = {"d_model": 32, "num_queries": 7, "encoder_ffn_dim": 40, "decoder_ffn_dim": 40} | {
    f"{side}_{what}": 2 for side in ("encoder", "decoder") for what in ("layers", "attention_heads")
}
_RESNET = {
    "model_type": "resnet",
    "embedding_size": 8,
    "hidden_sizes": [8, 16, 36],
    "depths": [1, 2, 1],
}
_SWIN = {"model_type": "swin", "embed_dim": 8, "depths": [2, 1, 1], "num_heads": [1, 2, 2]}
_NECK = {"neck_hidden_sizes": [8, 8, 16, 16], "fusion_hidden_size": 8}
_VIT = TOWER | {"num_hidden_layers": 4, "image_size": 32, "patch_size": 8}
WORDS = ["[PAD]", *(f"w{n}" for n in range(99)), "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
WORDS += ["a", "cat", "dog", *(f"x{n}" for n in range(905)), "."]  # The model knows BERT's ids.

# The config, and the image processor with its settings.
KINDS = {
    "detr": (
        _DETR | {"backbone_config": _RESNET, "id2label": dict(enumerate(["cat", "dog", "fox"]))},
        ("Detr", _SIZE),
    ),
    "grounding-dino": (
        _DETR
        | {"backbone_config": _SWIN | {"window_size": 3, "out_indices": [2, 3]}}
        | {"text_config": TOWER | {"model_type": "bert", "vocab_size": 1030}}
        | {"num_feature_levels": 3, "max_text_len": 16},
        ("GroundingDino", _SIZE),
    ),
    "dpt": (
        _VIT | _NECK | {"backbone_out_indices": [0, 1, 2, 3]},
        ("DPT", {"size": {"height": 48, "width": 48}}),
    ),
    "depth_anything": (
        _NECK
        | {"patch_size": 8, "reassemble_hidden_size": 40, "head_hidden_size": 8}
        | {
            "backbone_config": _VIT
            | {"model_type": "dinov2", "out_indices": [1, 2, 3, 4], "reshape_hidden_states": False}
        },
        (
            "DPT",
            {
                "size": {"height": 48, "width": 48},
                "keep_aspect_ratio": True,
                "ensure_multiple_of": 8,
            },
        ),
    ),
}
CLASSES = {
    "detr": transformers.AutoModelForObjectDetection,
    "grounding-dino": transformers.AutoModelForZeroShotObjectDetection,
    "dpt": AutoModelForDepthEstimation,
    "depth_anything": AutoModelForDepthEstimation,
}


def enliven(model):
    """As it starts, a model has zero biases and tiny weights, under which faults would hide."""
    for name, tensor in model.state_dict().items():
        if not tensor.is_floating_point():
            continue
        if tensor.ndim > 1:
            tensor.normal_(0, tensor[0].numel() ** -0.5)
        else:
            tensor.normal_(1 if name.endswith(("weight", "running_var")) else 0.1, 0.1)
    return model.eval()


def save_zoo_model(folder, kind):
    torch.manual_seed(0)
    config, (processor, settings) = KINDS[kind]
    config = AutoConfig.for_model(kind, **copy.deepcopy(config))
    enliven(CLASSES[kind].from_config(config)).save_pretrained(folder)
    getattr(transformers, f"{processor}ImageProcessorPil")(**settings).save_pretrained(folder)
    if kind == "grounding-dino":
        vocabulary = {word: index for index, word in enumerate(WORDS)}
        transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder)
    return folder
