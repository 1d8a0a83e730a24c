"""Recordings for the tests, in any container."""

import io
from functools import cache
from pathlib import Path

import av
import numpy as np

from npu_engine.media.windows import FRAME, Window

RATE = 16_000
CLIPS = Path(__file__).parent / "clips"
SAID = {
    "train": "The morning train leaves the station at the same time every day, "
    "and it is never late.",
    "apples": "Please put the green apples in the basket by the kitchen window.",
}


@cache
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
    """[samples] go to every channel, or give [samples, channels]."""
    file = io.BytesIO()
    with av.open(file, "w", format=container, options=options) as output:
        stream = output.add_stream(codec, rate=rate, layout=layout)
        if codec == "wmav2":
            stream.bit_rate = 64_000  # It has no default.
        shape = len(samples), stream.layout.nb_channels
        channels = np.broadcast_to(samples.reshape(len(samples), -1), shape).copy()
        frame = av.AudioFrame.from_ndarray(channels.reshape(1, -1), "flt", layout)
        frame.sample_rate, frame.pts = RATE, 0
        output.mux(stream.encode(frame) + stream.encode(None))
    return file.getvalue()


def bare(samples, encoding="pcm"):
    """As a live session takes it."""
    container = {"pcm": "s16le", "pcmu": "mulaw", "pcma": "alaw"}[encoding]
    return encode(samples, container, f"pcm_{container}", 24_000 if encoding == "pcm" else 8_000)


def marked(samples, start=0, is_speech=None):
    """A window whose frames are all speech, unless they are given."""
    flags = np.ones(len(samples) // FRAME, bool) if is_speech is None else is_speech
    return Window(start * RATE, samples, flags)


def recording(*parts):
    return io.BytesIO(encode(np.concatenate(parts)))


def voice(seconds, seed=0):
    """Unbroken speech, for a model to be given: the voice detector keeps noise from it."""
    words = np.concatenate([clip("train"), clip("apples")])
    return np.resize(np.roll(words, -(seed + 1) * RATE // 4), int(seconds * RATE))


def ringing(seconds):
    t = np.arange(int(seconds * RATE)) / RATE
    tones = np.sin(2 * np.pi * 440 * t) + np.sin(2 * np.pi * 480 * t)
    return (0.1 * tones * (t % 6 < 2)).astype(np.float32)


def music(seconds, seed=0):
    """Plucked chords over a drum, two beats a second."""
    random, t = np.random.default_rng(seed), np.arange(RATE // 2) / RATE
    beats = []
    for root in random.choice([0, 2, 4, 5, 7, 9], int(2 * seconds)):
        pitches = 220 * 2 ** ((root + np.array([-12, 0, 4, 7])) / 12)
        chord = sum(np.sin(2 * np.pi * f * n * t) / n for f in pitches for n in range(1, 6))
        drum = random.normal(size=len(t)) * np.exp(-40 * t)
        beats.append(0.06 * chord * np.exp(-4 * t) + 0.1 * drum)
    return np.concatenate(beats).astype(np.float32)
