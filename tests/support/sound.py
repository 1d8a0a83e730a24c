"""Recordings for the tests, in any container."""

import io
from pathlib import Path

import av
import numpy as np

RATE = 16_000
CLIPS = Path(__file__).parents[1] / "speech" / "clips"
SAID = {
    "train": "The morning train leaves the station at the same time every day, "
    "and it is never late.",
    "apples": "Please put the green apples in the basket by the kitchen window.",
}


def clip(name):
    with av.open(CLIPS / f"{name}.opus") as container:
        resampler = av.AudioResampler("flt", "mono", RATE)
        frames = [out for frame in container.decode() for out in resampler.resample(frame)]
    return np.concatenate([frame.to_ndarray()[0] for frame in frames])


def silence(seconds):
    return np.zeros(int(seconds * RATE), np.float32)


def noise(seconds, level=0.1, seed=0):
    return np.random.default_rng(seed).normal(0, level, int(seconds * RATE)).astype(np.float32)


def encode(samples, container="wav", codec="pcm_f32le", rate=RATE, layout="mono", **options):
    file = io.BytesIO()
    with av.open(file, "w", format=container, options=options) as output:
        stream = output.add_stream(codec, rate=rate, layout=layout)
        channels = np.repeat(samples[:, None], stream.layout.nb_channels, axis=1)
        frame = av.AudioFrame.from_ndarray(channels.reshape(1, -1), "flt", layout)
        frame.sample_rate, frame.pts = RATE, 0
        output.mux(stream.encode(frame) + stream.encode(None))
    return file.getvalue()


def recording(*parts):
    return io.BytesIO(encode(np.concatenate(parts)))
