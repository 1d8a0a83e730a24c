"""Small random checkpoints, written by transformers."""

import json

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from tests.support import tokenizers

VOCAB_SIZE = 333  # A few more than the tokenizers have, as in real models.

# No size is a multiple of a tile.
SIZES = {
    "vocab_size": VOCAB_SIZE,
    "hidden_size": 72,
    "intermediate_size": 106,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 20,
    "max_position_embeddings": 640,
    "bos_token_id": tokenizers.BOS,
    "eos_token_id": tokenizers.END_OF_TURN,
    "pad_token_id": None,
}


def save_checkpoint(
    folder,
    model_type="llama",
    *,
    tokenizer=tokenizers.byte_level,
    dtype=torch.bfloat16,
    shard_size="1GB",
    seed=0,
    auto=AutoModelForCausalLM,
    **config,
):
    """Its weights are large enough that a wrong mask, scale or rotation moves the logprobs.

    A size given as `...` is left out of the config.
    """
    torch.manual_seed(seed)
    fields = {name: value for name, value in (SIZES | config).items() if value is not ...}
    model = auto.from_config(AutoConfig.for_model(model_type, **fields))
    randomize(model).to(dtype).save_pretrained(folder, max_shard_size=shard_size)
    tokenizer().save_pretrained(folder)
    return folder


def randomize(model):
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.ndim == 1:
                parameter += 0.2 * torch.randn_like(parameter)
            else:
                parameter.normal_(std=0.14)
    return model.eval()


def randomize_buffers(model):
    """Those that are stored, such as a router's bias or a layer's clipping bounds."""
    stored = model.state_dict()
    for name, buffer in model.named_buffers():
        if name in stored and buffer.is_floating_point():
            buffer.clamp_(-2, 2).add_(0.1 * torch.randn_like(buffer))
    return model


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
