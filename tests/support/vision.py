"""Small random vision-language checkpoints, and what transformers makes of a chat with images."""

import base64
import copy
import io

import numpy as np
import torch
import transformers
from PIL import Image
from transformers import AutoConfig, AutoImageProcessor, AutoModelForImageTextToText

from tests.support import tokenizers
from tests.support.checkpoints import randomize, randomize_buffers

TEXT = {
    "vocab_size": 400,
    "hidden_size": 64,
    "intermediate_size": 106,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
    "bos_token_id": tokenizers.BOS,
    "eos_token_id": tokenizers.EOS,
    "pad_token_id": None,
}
TOWER = {
    "hidden_size": 40,
    "intermediate_size": 50,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}
SQUARES = TOWER | {"image_size": 32, "patch_size": 4}
_QWEN_TEXT = TEXT | {
    "rope_parameters": {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 3, 3]}
}
_QWEN_TOWER = {"depth": 2, "num_heads": 2, "patch_size": 4}
_GEMMA = TEXT | {"head_dim": 16}
_SLIDING = {"sliding_window": 12, "layer_types": ["sliding_attention", "full_attention"]}
_ROWS = [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]
_TILING = {"size": {"longest_edge": 64}, "max_image_size": {"longest_edge": 32}}
_ONE_SIZE = {"size": {"height": 32, "width": 32}}
_ANY_SIZE = {"patch_size": 4, "size": {"shortest_edge": 256, "longest_edge": 40_000}}
_QWEN_MARKS = {"image_token": "<|image_pad|>", "start": "<|vision_start|>", "end": "<|vision_end|>"}
_IDEFICS = (
    {"text_config": TEXT | {"model_type": "llama"}, "vision_config": SQUARES, "scale_factor": 2},
    ("Idefics3", _TILING),
    {"image_token": "<image>", "edge": "<fake_token_around_image>", "whole": "<global-img>"},
)

# The config; the image processor and its settings; the special tokens, by role.
FAMILIES = {
    "idefics3": _IDEFICS,
    "smolvlm": (_IDEFICS[0], ("SmolVLM", _TILING), _IDEFICS[2]),
    "gemma3": (
        {"text_config": _GEMMA | _SLIDING, "vision_config": SQUARES, "mm_tokens_per_image": 16},
        ("Gemma3", _ONE_SIZE),
        {
            "image_token": "<image_soft_token>",
            "boi_token": "<start_of_image>",
            "eoi_token": "<end_of_image>",
        },
    ),
    "paligemma": (
        {
            "text_config": _GEMMA | {"model_type": "gemma"},
            "vision_config": SQUARES,
            "projection_dim": 64,
        },
        ("Siglip", _ONE_SIZE),
        {"image_token": "<image>"},
    ),
    "qwen2_vl": (
        {
            "text_config": _QWEN_TEXT,
            "vision_config": _QWEN_TOWER | {"embed_dim": 40, "hidden_size": 64},
        },
        ("Qwen2VL", _ANY_SIZE),
        _QWEN_MARKS,
    ),
    "qwen2_5_vl": (
        {
            "text_config": _QWEN_TEXT,
            "vision_config": _QWEN_TOWER
            | {"hidden_size": 40, "intermediate_size": 50, "out_hidden_size": 64}
            | {"window_size": 24, "fullatt_block_indexes": [1]},
        },
        ("Qwen2VL", _ANY_SIZE),
        _QWEN_MARKS,
    ),
}
_QWEN3_TOWER = _QWEN_TOWER | {
    "hidden_size": 40,
    "intermediate_size": 50,
    "out_hidden_size": 64,
    "num_position_embeddings": 25,
}
_QWEN3_5_TEXT = _QWEN_TEXT | {
    "head_dim": 64,
    "layer_types": ["linear_attention", "full_attention"],
    **dict.fromkeys(("linear_key_head_dim", "linear_value_head_dim"), 16),
    **dict.fromkeys(("linear_num_key_heads", "linear_num_value_heads"), 2),
}
_GEMMA4_TEXT = (
    _GEMMA
    | _SLIDING
    | {
        "global_head_dim": 32,
        "pad_token_id": 0,
        "hidden_size_per_layer_input": 8,
        "vocab_size_per_layer_input": 400,
        "use_bidirectional_attention": "vision",
    }
)
_GEMMA4_TOWER = TOWER | {
    "num_key_value_heads": 2,
    "head_dim": 20,
    "patch_size": 4,
    "pooling_kernel_size": 2,
    "position_embedding_size": 160,
    "use_clipped_linears": True,
    "standardize": True,
}
TRACED = {
    "qwen3_vl": (
        {
            "text_config": _QWEN_TEXT | {"head_dim": 16},
            "vision_config": _QWEN3_TOWER | {"deepstack_visual_indexes": [0, 1]},
        },
        ("Qwen2VL", _ANY_SIZE),
        _QWEN_MARKS,
    ),
    "qwen3_5": (
        {"text_config": _QWEN3_5_TEXT, "vision_config": _QWEN3_TOWER},
        ("Qwen2VL", _ANY_SIZE),
        _QWEN_MARKS,
    ),
    "gemma4": (
        {
            "text_config": _GEMMA4_TEXT,
            "vision_config": _GEMMA4_TOWER,
            "vision_soft_tokens_per_image": 70,
        },
        ("Gemma4", {"patch_size": 4, "pooling_kernel_size": 2, "max_soft_tokens": 70}),
        {"image_token": "<|image|>", "boi_token": "<|image>", "eoi_token": "<image|>"},
    ),
}
_LLAVA = {"text_config": TEXT | {"model_type": "mistral"}}
_PINPOINTS = {"image_grid_pinpoints": [[32, 64], [64, 32], [64, 64], [96, 64]]}
ROW_BY_ROW = {
    "llava_next": (
        _LLAVA | _PINPOINTS | {"vision_config": SQUARES | {"model_type": "clip_vision_model"}},
        ("LlavaNext", _PINPOINTS | {"size": {"shortest_edge": 32}, "crop_size": _ONE_SIZE["size"]}),
        {"image_token": "<image>"},
    ),
    "llava": (
        _LLAVA
        | {"vision_config": SQUARES | {"model_type": "pixtral", "image_size": 72, "head_dim": 20}}
        | {"vision_feature_select_strategy": "full", "vision_feature_layer": -1},
        ("Pixtral", {"size": {"longest_edge": 72}, "patch_size": {"height": 4, "width": 4}}),
        {"image_token": "[IMG]", "row_end": "[IMG_BREAK]", "end": "[IMG_END]"},
    ),
}
TRACED |= ROW_BY_ROW
FAMILIES |= TRACED
_WRITTEN = {
    "gemma3": "<start_of_image>",
    "gemma4": "<|image|>",
    "qwen": "<|vision_start|><|image_pad|><|vision_end|>",
}
_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}{{ message.role }}: "
    "{% for part in message.content %}{{ part.text if part.type == 'text' else 'IMAGE' }}"
    "{% endfor %}<|end|>{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"
)


def picture(seed=0, size=(61, 45)):
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    return Image.fromarray(coarse).resize(size)


def data_url(image, form="PNG", **options):
    image.save(file := io.BytesIO(), form, **options)
    return f"data:image/{form.lower()};base64,{base64.b64encode(file.getvalue()).decode()}"


def save_vision_model(folder, kind):
    torch.manual_seed(0)
    config, (processor, settings), marks = FAMILIES[kind]
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.byte_level().backend_tokenizer,
        bos_token="<s>",
        eos_token="</s>",
        extra_special_tokens=marks,
    )
    tokenizer.add_tokens(_ROWS, special_tokens=True)
    if kind != "paligemma":
        written = next((text for name, text in _WRITTEN.items() if name in kind), "<image>")
        written = "[IMG]" if kind == "llava" else written
        tokenizer.chat_template = _TEMPLATE.replace("IMAGE", written)
    tokenizer.save_pretrained(folder)
    getattr(transformers, f"{processor}ImageProcessorPil")(**settings).save_pretrained(folder)
    name = "image_token_index" if kind in ("gemma3", "paligemma", *ROW_BY_ROW) else "image_token_id"
    config = AutoConfig.for_model(kind, **copy.deepcopy(config), **{name: tokenizer.image_token_id})
    randomize_buffers(randomize(AutoModelForImageTextToText.from_config(config))).save_pretrained(
        folder
    )
    return folder


def oracle_inputs(folder, kind, messages):
    """By transformers' own processor, but for those that need torchvision."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    images = AutoImageProcessor.from_pretrained(folder, backend="pil")
    parts = [part for message in messages for part in message["content"]]
    shown = [part["image"] for part in parts if part["type"] == "image"]
    options = {"return_tensors": "pt", "add_special_tokens": False}
    if kind == "paligemma":
        images.image_seq_length = 64
        text = "<image>" * len(shown) + "".join(part.get("text", "") for part in parts)
        return transformers.PaliGemmaProcessor(images, tokenizer)([shown], [text], **options)
    text = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    if kind == "gemma3":
        processor = transformers.Gemma3Processor(images, tokenizer, image_seq_length=16)
        return processor([shown], [text], **options)
    if kind == "llava":
        made = images(shown, return_tensors="pt")
        first, *others = text.split("[IMG]")
        grids = (["[IMG]" * (wide // 4)] * (high // 4) for high, wide in made["image_sizes"])
        runs = ("[IMG_BREAK]".join(rows) + "[IMG_END]" for rows in grids)
        text = first + "".join(map(str.__add__, runs, others))
        return {"input_ids": tokenizer(text, **options)["input_ids"], **made}
    if kind == "llava_next":
        sizes = {"patch_size": 4, "num_additional_image_tokens": 1}
        processor = transformers.LlavaNextProcessor(
            images, tokenizer, vision_feature_select_strategy="default", **sizes
        )
        return processor(shown, [text], **options)
    if "qwen" not in kind and kind != "gemma4":
        processor = transformers.Idefics3Processor(images, tokenizer, image_seq_len=16)
        return processor([shown], [text], **options)
    made = images(shown, return_tensors="pt")
    first, *others = text.split(mark := tokenizer.image_token)
    if kind == "gemma4":
        runs = (f"<|image>{mark * n}<image|>" for n in made.pop("num_soft_tokens_per_image"))
    else:
        runs = (mark * (int(grid.prod()) // 4) for grid in made["image_grid_thw"])
    ids = tokenizer(first + "".join(map(str.__add__, runs, others)), **options)["input_ids"]
    return {"input_ids": ids, "mm_token_type_ids": (ids == tokenizer.image_token_id).int(), **made}


def oracle_logprobs(model, inputs, answer):
    """Of the answer's tokens, all in one pass."""
    inputs = {n: x for n, x in inputs.items() if n not in ("attention_mask", "labels")}
    ids = torch.tensor([answer])
    # PaliGemma's types mark the answer, and the others' mark images.
    tails = {"input_ids": ids, "mm_token_type_ids": 0 * ids}
    tails["token_type_ids"] = 0 * ids + (model.config.model_type == "paligemma")
    inputs |= {n: torch.cat([inputs[n], x], 1) for n, x in tails.items() if n in inputs}
    with torch.no_grad():
        scores = model(**inputs).logits[0, -len(answer) - 1 : -1].log_softmax(-1)
    return scores.gather(-1, ids[0, :, None])[:, 0]
