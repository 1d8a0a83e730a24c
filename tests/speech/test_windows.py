import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import WhisperFeatureExtractor
from transformers.models.whisper.generation_whisper import _dynamic_time_warping

from npu_engine.tasks.speech.alignment import split_words, warp
from npu_engine.tasks.speech.spectrogram import Spectrogram
from npu_engine.tasks.speech.windows import cut_windows
from tests.support.sound import RATE, clip, noise, silence


def windows_of(samples, seconds=6):
    return list(cut_windows(np.array_split(samples, len(samples) // 7777 + 1), seconds * RATE))


@given(st.lists(st.tuples(st.floats(0.1, 2), st.sampled_from([0.4, 0.6, 3, 20])), max_size=9))
def test_every_burst_of_sound_lies_whole_in_one_window(plan):
    parts = [part for sound, gap in plan for part in (silence(gap), noise(sound))]
    samples = np.concatenate([silence(0), *parts])
    windows = windows_of(samples)
    spans = [(window.first_sample, window.first_sample + len(window.samples)) for window in windows]
    assert sorted(edge for span in spans for edge in span) == [e for span in spans for e in span]
    for window, (first, end) in zip(windows, spans, strict=True):
        assert end - first <= 6 * RATE
        assert window.samples.any()
        assert np.array_equal(window.samples, samples[first:end])
    edges = np.cumsum([len(part) for part in parts]).reshape(-1, 2)
    for start, stop in edges:
        assert any(first <= start and stop <= end for first, end in spans)


def test_sound_with_no_pause_is_all_kept():
    samples = noise(20)
    assert np.array_equal(np.concatenate([w.samples for w in windows_of(samples)]), samples)


@pytest.mark.parametrize(
    "quiet",
    [
        silence(20),
        silence(20) + 0.2,
        noise(20, 1e-4),
        noise(20, 0.01),
        np.convolve(noise(20, 0.02), np.ones(50, np.float32) / 50),
        (0.01 * np.sin(np.arange(20 * RATE) * 2 * np.pi * 50 / RATE)).astype(np.float32),
        noise(20, 1e-3) + 0.5 * (np.arange(20 * RATE) % (3 * RATE) == 999),
    ],
    ids=["zeros", "offset", "dither", "hiss", "rumble", "hum", "clicks"],
)
def test_silence_and_faint_noise_make_no_window(quiet):
    assert windows_of(quiet) == []


@pytest.mark.parametrize("decibels_above_noise", [20, 5])
def test_quiet_speech_in_noise_is_kept(decibels_above_noise):
    words = clip("apples") * 0.01
    speech = np.concatenate([silence(9), words, silence(9)])
    level = words.std() / 10 ** (decibels_above_noise / 20)
    (window,) = windows_of(speech + noise(len(speech) / RATE + 1, level)[: len(speech)])
    assert 8.3 < window.start <= 9.05
    assert window.start + window.seconds > len(speech) / RATE - 9.1


@pytest.mark.parametrize("bins", [80, 128])
@pytest.mark.parametrize("length", [320, 50_001, 479_900, 480_000])
def test_the_spectrogram_matches_transformers(bins, length):
    samples = np.resize(clip("train"), length) + noise(30, 1e-3)[:length]
    expected = WhisperFeatureExtractor(bins)(samples, sampling_rate=RATE).input_features[0]
    np.testing.assert_allclose(Spectrogram(bins, 3000)(samples), expected, atol=2e-4)


@pytest.mark.parametrize("shape", [(1, 9), (9, 1), (12, 80), (30, 7)])
def test_the_warp_matches_transformers(shape):
    costs = torch.randn(shape).double().numpy()
    rows, columns = _dynamic_time_warping(costs)
    assert warp(costs).tolist() == [columns[rows == row].min() for row in range(shape[0])]


def test_words_hold_whole_characters():
    data = "猫が、 good".encode()
    pieces = [b"", data[:2], data[2:4], data[4:6], data[6:9], data[9:12], data[12:], b""]
    assert split_words(pieces, "ja") == [("猫が、", 1, 5), ("good", 5, 7)]
    pieces = [character.encode() for character in "猫が、"]
    assert split_words(pieces, "ja") == [("猫", 0, 1), ("が、", 1, 3)]
    assert split_words([b" ", b"it", b"'s", b" so", b"."], "en") == [("it's", 0, 3), ("so.", 3, 5)]
