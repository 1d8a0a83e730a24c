from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from npu_engine import Segment
from npu_engine.media.windows import FRAME, Window
from npu_engine.pipelines.transcribe.coverage import LEAST_PROGRESS, fill_gaps
from npu_engine.pipelines.transcribe.language import main_language
from tests.support.sound import marked, noise

START, SOUND = 100, noise(30)


def window_with(speech):
    seconds = np.arange(30 * 50) / 50
    flags = np.any([(first <= seconds) & (seconds < end) for first, end in speech], axis=0)
    return marked(SOUND * flags.repeat(FRAME), START, flags)


def segment(start, end, letters=None, language="english"):
    scores = dict.fromkeys(("temperature", "avg_logprob", "compression_ratio", "no_speech_prob"), 0)
    text = "a" * (round(17 * (end - start)) if letters is None else letters)
    times = {"start": START + start, "end": START + end, "window_start": START}
    return Segment(text=text, tokens=[], language=language, **times, **scores)


def span_of(part):
    end = part.start + part.seconds if isinstance(part, Window) else part.end
    return round(part.start - START, 2), round(end - START, 2)


def to_decode(speech, *segments):
    parts = fill_gaps(window_with(speech), [segment(*each) for each in segments])
    return [span_of(part) for part in parts if isinstance(part, Window)]


TURNS = [(0, 8), (9, 17), (18, 30)]


@pytest.mark.parametrize(
    ("segments", "expected"),
    [
        ([(0, 8), (9, 17), (18, 30)], []),
        ([(0, 8)], [(8, 30)]),
        ([(0, 8), (18, 30)], [(8, 18)]),
        ([(9, 17), (18, 30)], [(0, 9)]),
        ([(9, 17)], [(0, 9), (17, 30)]),
    ],
)
def test_speech_outside_every_segment_is_decoded_again(segments, expected):
    assert to_decode(TURNS, *segments) == expected


def test_one_missed_word_is_decoded_without_the_pauses_around_it():
    assert to_decode([(0, 8), (11, 11.4), (14, 30)], (0, 8), (14, 30)) == [(10.5, 11.9)]


def test_rough_times_make_no_word_be_written_twice():
    assert to_decode(TURNS, (0, 7.4), (9.6, 17), (18, 29)) == []


def test_a_segment_stretched_over_a_lost_speaker_is_decoded_in_halves():
    (first, cut), (resumes, end) = to_decode(TURNS, (0, 17, 8 * 17), (18, 30))
    assert (first, end) == (0, 17)
    assert 8 <= cut <= resumes <= 9


def test_a_slow_speaker_is_left_alone():
    assert to_decode(TURNS, (0, 8, 80), (9, 17, 80), (18, 30, 120)) == []


def test_much_speech_and_no_text_is_tried_in_halves_but_little_is_not():
    assert len(to_decode(TURNS)) == 2
    assert to_decode([(0, 8)]) == []


def test_a_segment_does_not_take_in_the_pause_beside_it():
    parts = fill_gaps(window_with([(1, 5), (8, 12)]), [segment(0, 4.8, 70), segment(4.8, 15, 70)])
    assert list(map(span_of, parts)) == [(0.8, 4.8), (7.8, 12.2)]


_SPANS = st.lists(st.integers(0, 1500), unique=True, min_size=2).map(
    lambda frames: [(a / 50, b / 50) for a, b in pairwise(sorted(frames))][::2]
)


@given(_SPANS, _SPANS, st.integers(1, 200))
def test_times_rise_and_each_pass_is_shorter(speech, spans, letters):
    parts = fill_gaps(window_with(speech), [segment(*span, letters) for span in spans])
    times = [0, *(time for part in parts for time in span_of(part)), 30]
    assert times == sorted(times)
    assert all(part.seconds <= 30 - LEAST_PROGRESS for part in parts if isinstance(part, Window))


def test_the_main_language_is_the_one_spoken_longest():
    segments = [segment(0, 1), segment(1, 2), segment(2, 9, language="spanish")]
    assert (main_language(segments), main_language([])) == ("spanish", "unknown")
