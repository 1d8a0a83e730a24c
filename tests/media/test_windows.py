import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import WhisperFeatureExtractor
from transformers.models.whisper.generation_whisper import _dynamic_time_warping

from npu_engine.media.spectrogram import Spectrogram
from npu_engine.media.windows import FRAME, cut_windows
from npu_engine.pipelines.transcribe.alignment import split_words, warp
from tests.support.sound import RATE, clip, marked, noise, silence


def windows_of(samples, seconds=6, **options):
    """Any sound counts as speech here, and the blocks come as the voice detector gives them."""
    frames = samples[: len(samples) // FRAME * FRAME].reshape(-1, FRAME)
    whole = marked(samples, is_speech=frames.any(axis=1))
    blocks = [whole.part(first, first + 77) for first in range(0, len(frames), 77)]
    return list(cut_windows(blocks, seconds * RATE, **options))


@given(st.lists(st.tuples(st.floats(0.2, 2), st.sampled_from([0.4, 0.6, 3, 20])), max_size=9))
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
    ("first", "pause", "at_turns", "starts"),
    [(4, 3, False, [0]), (4, 5, False, [0, 8.5]), (4, 0.6, True, [0, 4.3]), (2, 0.6, True, [0])],
)
def test_a_long_pause_ends_a_window_and_a_short_one_ends_a_turn(first, pause, at_turns, starts):
    samples = np.concatenate([noise(first), silence(pause), noise(4)])
    assert [w.start for w in windows_of(samples, 30, at_turns=at_turns)] == starts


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
