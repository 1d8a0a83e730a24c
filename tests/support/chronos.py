"""Chronos-Bolt has no class in transformers, so this puts one together from T5's stacks."""

import copy

import torch
from safetensors.torch import save_file
from torch import nn
from transformers import T5Config
from transformers.models.t5.modeling_t5 import T5Stack

from tests.support.checkpoints import randomize

PATCH, HISTORY, STEPS, SHARES = 6, 100, 5, [0.2, 0.5, 0.9]
WIDTH, INNER = 72, 106


class Block(nn.Module):
    def __init__(self, depth, columns):
        super().__init__()
        self.hidden_layer, self.output_layer = nn.Linear(depth, INNER), nn.Linear(INNER, columns)
        self.residual_layer = nn.Linear(depth, columns)

    def forward(self, x):
        return self.output_layer(self.hidden_layer(x).relu()) + self.residual_layer(x)


class Bolt(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.own, decoding = config.chronos_config, copy.deepcopy(config)
        decoding.is_decoder, decoding.num_layers = True, config.num_decoder_layers
        self.encoder, self.decoder = T5Stack(config), T5Stack(decoding)
        self.encoder.embed_tokens = self.decoder.embed_tokens = None
        self.shared = nn.Embedding(1 + self.own["use_reg_token"], WIDTH)
        self.input_patch_embedding = Block(2 * PATCH, WIDTH)
        self.output_patch_embedding = Block(WIDTH, len(SHARES) * STEPS)

    @torch.no_grad()
    def forward(self, values):
        """[time] to [quantiles, steps]"""
        values = torch.as_tensor(values, dtype=torch.float32)[-HISTORY:]
        known = values[~values.isnan()]
        loc, scale = known.mean(), known.std(correction=0).item() or 1e-5
        padded = torch.cat([torch.full([-len(values) % PATCH], torch.nan), (values - loc) / scale])
        patches = padded.unfold(0, PATCH, self.own["input_patch_stride"])
        rows = self.input_patch_embedding(torch.cat([patches.nan_to_num(), ~patches.isnan()], 1))
        rows = torch.cat([rows, self.shared.weight[1:]])[None]
        mask = torch.ones(rows.shape[:2])
        mask[0, : len(patches)] = ~patches.isnan().all(1)
        (hidden,) = self.decoder(
            inputs_embeds=self.shared.weight[None, :1],
            encoder_hidden_states=self.encoder(inputs_embeds=rows, attention_mask=mask)[0],
            encoder_attention_mask=mask,
        )[0]
        return (self.output_patch_embedding(hidden).view(-1, STEPS) * scale + loc).numpy()


def save_bolt(folder, **own):
    """Returns the model, as an oracle."""
    torch.manual_seed(0)
    sizes = {"context_length": HISTORY, "prediction_length": STEPS, "quantiles": SHARES}
    sizes |= {"input_patch_size": PATCH, "input_patch_stride": PATCH, "use_reg_token": True}
    config = T5Config(
        d_model=WIDTH,
        d_ff=INNER,
        d_kv=20,
        num_heads=3,
        vocab_size=2,
        num_layers=2,
        use_cache=False,
        num_decoder_layers=3,
        decoder_start_token_id=0,
        architectures=["ChronosBoltModelForForecasting"],
        chronos_config=sizes | own,
    )
    config.save_pretrained(folder)
    model = randomize(Bolt(config))
    for name, parameter in model.named_parameters():
        if name.endswith(".q.weight"):  # T5 does not scale its scores.
            parameter.data *= 0.2
    save_file(model.state_dict(), folder / "model.safetensors")
    return model
