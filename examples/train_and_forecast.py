"""Trains a small Time Series Transformer on a made-up daily cycle, serves it, and plots a forecast.

python examples/train_and_forecast.py [forecast.png]    # needs matplotlib
"""

import sys
import tempfile

import matplotlib.pyplot as plt
import numpy as np
import torch
from transformers import TimeSeriesTransformerConfig, TimeSeriesTransformerForPrediction

from npu_engine import Engine, ModelConfig, Series

CONTEXT, STEPS, LAGS = 48, 24, [1, 2, 3, 24]
HISTORY = CONTEXT + max(LAGS)

torch.manual_seed(0)
hours = torch.arange(24 * 60)
clock = torch.stack([torch.sin(hours * torch.pi / 12), torch.cos(hours * torch.pi / 12)], dim=1)
load = 50 + 20 * clock[:, 0] + 8 * clock[:, 0] * clock[:, 1] + 2 * torch.randn(len(hours))


def windows(starts: torch.Tensor) -> dict[str, torch.Tensor]:
    past, future = (starts[:, None] + torch.arange(HISTORY + STEPS)).split([HISTORY, STEPS], dim=1)
    return {
        "past_values": load[past],
        "past_time_features": clock[past],
        "past_observed_mask": torch.ones(past.shape),
        "future_values": load[future],
        "future_time_features": clock[future],
    }


def train() -> TimeSeriesTransformerForPrediction:
    config = TimeSeriesTransformerConfig(
        prediction_length=STEPS,
        context_length=CONTEXT,
        lags_sequence=LAGS,
        num_time_features=2,
        d_model=32,
    )
    model = TimeSeriesTransformerForPrediction(config)
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    for _ in range(300):
        model(**windows(torch.randint(len(hours) - HISTORY - 2 * STEPS, (32,)))).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return model.eval()


def main() -> None:
    model, last = train(), windows(torch.tensor([len(hours) - HISTORY - STEPS]))
    given = ("past_values", "past_time_features", "future_time_features")
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        with Engine(ModelConfig(folder, dtype="float32")) as engine:
            prediction = engine.forecast(
                Series(**{n: last[n][0].numpy() for n in given}), 200, seed=0
            )

    # Led along one of the sampled paths, transformers should expect the same at each step.
    with torch.no_grad():
        path = torch.tensor(prediction.samples[:1], dtype=torch.float32)
        theirs = model.output_params(
            model.model(**last | {"future_values": path}).last_hidden_state
        )
    for (name, ours), expected in zip(prediction.parameters.items(), theirs, strict=True):
        print(
            f"{name} differs from transformers' by {np.abs(ours[:1] - expected.numpy()).max():.1e}"
        )

    low, median, high = np.quantile(prediction.samples, [0.1, 0.5, 0.9], axis=0)
    ahead, truth = np.arange(STEPS), load[-HISTORY - STEPS :].numpy()
    print(f"The median is off by {np.abs(median - truth[-STEPS:]).mean():.1f} on average.")
    plt.plot(np.arange(-HISTORY, STEPS), truth, color="black", linewidth=1, label="actual")
    plt.plot(ahead, median, label="median")
    plt.fill_between(ahead, low, high, alpha=0.3, label="10% to 90%")
    plt.xlabel("hours")
    plt.legend()
    plt.savefig(sys.argv[1] if sys.argv[1:] else "forecast.png")


if __name__ == "__main__":
    main()
