from importlib.metadata import distribution

import numpy as np
import onnxruntime
import pytest

from npu_engine.media.audio import read_audio
from npu_engine.media.vad import CHUNK, SileroVad, mark_speech
from npu_engine.media.windows import cut_windows
from tests.support.sound import CLIPS, RATE, clip, music, noise, ringing, silence

SILERO = distribution("silero-vad")


def windows_of(samples):
    runs = np.array_split(samples, len(samples) // 7777 + 1)
    return list(cut_windows(mark_speech(runs), 30 * RATE))


def test_the_network_matches_its_onnx():
    samples = np.concatenate([clip("apples"), noise(1), silence(1), clip("spanish")])
    chunks = samples[: len(samples) // CHUNK * CHUNK].reshape(-1, CHUNK)
    network = SileroVad()
    parts = np.array_split(chunks, 3)  # The state must carry over.
    ours = np.concatenate([network(part, np.full(len(part), 0.5, np.float32)) for part in parts])

    session = onnxruntime.InferenceSession(SILERO.locate_file("silero_vad/data/silero_vad.onnx"))
    state, padded, expected = np.zeros((2, 1, 128), np.float32), np.pad(samples / 2, (64, 0)), []
    for first in range(0, chunks.size, CHUNK):
        inputs = {"input": padded[None, first : first + CHUNK + 64], "state": state}
        probability, state = session.run(None, inputs | {"sr": np.array(RATE)})
        expected.append(probability.item())
    assert min(expected) < 0.1 < 0.9 < max(expected)
    np.testing.assert_allclose(ours, expected, atol=1e-4)


def test_the_package_brings_no_other_with_it():
    required = [each for each in SILERO.requires if "extra ==" not in each]
    assert {each.partition(">")[0] for each in required} <= {"packaging", "torch"}


NO_SPEECH = {
    "zeros": silence(20),
    "offset": silence(20) + 0.2,
    "dither": noise(20, 1e-4),
    "hiss": noise(20, 0.01),
    "roar": noise(20, 0.2),
    "rumble": np.convolve(noise(20, 0.02), np.ones(50, np.float32) / 50),
    "hum": (0.01 * np.sin(np.arange(20 * RATE) * 2 * np.pi * 50 / RATE)).astype(np.float32),
    "clicks": noise(20, 1e-3) + np.float32(0.5) * (np.arange(20 * RATE) % (3 * RATE) == 999),
    "ringing": ringing(30),
    "music": music(35),
    "one sample": noise(1)[:1],
}


@pytest.mark.parametrize("name", NO_SPEECH)
def test_sound_without_speech_makes_no_window(name):
    assert windows_of(NO_SPEECH[name]) == []


def test_a_codecs_silence_is_not_raised_into_speech():
    with (CLIPS / "apples.amr").open("rb") as file:
        (window,) = cut_windows(mark_speech(read_audio(file, 60)), 30 * RATE)
    assert window.start == pytest.approx(2.5, abs=0.1)


@pytest.mark.parametrize("decibels_above_noise", [20, 5])
def test_quiet_speech_in_noise_is_kept(decibels_above_noise):
    words = clip("apples") * 0.01
    speech = np.concatenate([silence(9), words, silence(9)])
    level = words.std() / 10 ** (decibels_above_noise / 20)
    (window,) = windows_of(speech + noise(len(speech) / RATE + 1, level)[: len(speech)])
    assert 8.3 < window.start <= 9.05
    assert window.start + window.seconds > len(speech) / RATE - 9.1


def test_speech_at_minus_70_dbfs_is_kept_after_loud_speech():
    loud, quiet = clip("train"), clip("apples") / clip("apples").std() * 10 ** (-70 / 20)
    _, window = windows_of(np.concatenate([loud, silence(5), quiet]))
    assert window.speech_seconds > 0.8 * len(quiet) / RATE


@pytest.mark.parametrize("start", [0, 1, 2])
def test_half_a_second_of_speech_is_kept_whole(start):
    (window,) = windows_of(clip("apples")[start * RATE :][: RATE // 2])
    assert (window.start, window.seconds) == (0, 0.5)
