"""Draws what a detector finds in a photo.

npuserve serve facebook/detr-resnet-50
python examples/draw_detections.py photo.jpg found.jpg
"""

import argparse
import base64
from pathlib import Path

import httpx
from PIL import Image, ImageDraw, ImageOps

COLOURS = ("yellow", "cyan", "lime", "magenta")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photo", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--url", default="http://127.0.0.1:8000")
    options = parser.parse_args()
    url = "data:;base64," + base64.b64encode(options.photo.read_bytes()).decode()
    reply = httpx.post(f"{options.url}/detect", json={"input": url, "threshold": 0.9}, timeout=600)
    image = ImageOps.exif_transpose(Image.open(options.photo)).convert("RGB")
    pen = ImageDraw.Draw(image)
    for index, found in enumerate(reply.raise_for_status().json()["data"][0]["detections"]):
        colour, (left, top, *_) = COLOURS[index % len(COLOURS)], found["box"]
        pen.rectangle(found["box"], outline=colour, width=3)
        text = f"{found['label']} {found['score']:.2f}"
        pen.text(
            (left + 6, top + 4), text, colour, font_size=18, stroke_width=2, stroke_fill="black"
        )
        print(text, [round(each) for each in found["box"]])
    image.save(options.output)


if __name__ == "__main__":
    main()
