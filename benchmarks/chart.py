"""Draws compare.py's results.

python benchmarks/chart.py benchmarks/results.jsonl docs/performance.png
"""

import json
import sys
from pathlib import Path
from statistics import median

import matplotlib.pyplot as plt

TITLES = {
    "single": "single: output tokens/s",
    "batch": "batch of 16: output tokens/s",
    "prefill": "prefill: prompt tokens/s",
}
SERIES = {"npuserve": ("npuserve", "#1f6feb", -0.2), "peer": ("llama.cpp", "#b1b8c0", 0.2)}


def main(results: str, image: str) -> None:
    lines = [json.loads(line) for line in Path(results).read_text().splitlines()]
    figure, panels = plt.subplots(1, 3, figsize=(11, 3.6), sharey=True, layout="constrained")
    for panel, (workload, title) in zip(panels, TITLES.items(), strict=True):
        rows = [line for line in lines if line["workload"] == workload]
        for key, (name, colour, shift) in SERIES.items():
            places = [index + shift for index in range(len(rows))]
            values = [median(row[key]) for row in rows]
            bars = panel.barh(places, values, height=0.38, color=colour, label=name)
            ratios = [f"  ({row['ratio']:.1f}x)" if key == "npuserve" else "" for row in rows]
            texts = [f"{value:,.0f}{ratio}" for value, ratio in zip(values, ratios, strict=True)]
            panel.bar_label(bars, texts, padding=3, fontsize=8)
        panel.set(title=title, xticks=[], yticks=range(len(rows)))
        panel.set_yticklabels([row["label"] for row in rows])
        panel.margins(x=0.3)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    figure.savefig(image, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])
