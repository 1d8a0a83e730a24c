"""Turns and excerpts, with no model."""

import numpy as np
import pytest

from npu_engine import InvalidRequestError, LiveTranscription, Segment, Transcript, TurnDetection
from tests.support.sound import RATE, bare, clip, music, noise, silence, voice

TALK = np.concatenate([silence(2), clip("train"), silence(1.5), clip("apples"), silence(1)])


def heard(samples, encoding="pcm", piece=8000, detection=TurnDetection()):  # noqa: B008
    live, data = LiveTranscription(), bare(samples, encoding)
    live.configure(encoding, detection)
    pieces = (data[first : first + piece] for first in range(0, len(data), piece))
    return live, [event for each in pieces for event in live.append(each)]


def saying(text, language="english"):
    figures = ("start", "end", "window_start", "temperature", "avg_logprob", "compression_ratio")
    segment = Segment(text=text, tokens=[], no_speech_prob=0, **dict.fromkeys(figures, 0))
    return Transcript([segment], language, 1)


@pytest.mark.parametrize("encoding", ["pcm", "pcmu", "pcma"])
def test_turns_have_the_speech_with_its_padding_however_it_arrives(encoding):
    live, events = heard(TALK, encoding)
    assert [each.kind for each in events] == ["started", "stopped", "committed"] * 2
    second = 3.5 + len(clip("train")) / RATE
    edges = [2 - 0.3, second - 1.5 + 0.5, second - 0.3, len(TALK) / RATE - 0.5]
    times = [each.seconds for each in events if each.kind != "committed"]
    assert times == pytest.approx(edges, abs=0.25)
    first = live.backlog[0].samples
    assert np.corrcoef(first, TALK[round(times[0] * RATE) : round(times[1] * RATE)])[0, 1] > 0.9
    for piece in (333, 10**7):
        again, same = heard(TALK, encoding, piece)
        assert same == events
        assert np.array_equal(again.backlog[0].samples, first)


def test_a_longer_silence_setting_joins_turns_and_quiet_speech_is_found():
    patient = TurnDetection(silence_duration_ms=2500)
    assert [each.kind for each in heard(TALK, detection=patient)[1]] == ["started"]
    assert len(heard(TALK / 100)[0].backlog) == 2


def test_what_is_not_speech_starts_no_turn_and_is_not_kept():
    live, events = heard(np.concatenate([silence(40), noise(40), music(20)]))
    assert events == []
    assert live.nbytes <= 30 * RATE * 8


def test_a_long_turn_is_cut_into_excerpts_that_lose_nothing_and_make_one_text():
    live, events = heard(voice(75), detection=None)
    assert (events, [each.kind for each in live.commit()]) == ([], ["committed"])
    lengths = [len(each.samples) / RATE for each in live.backlog]
    assert 15 <= min(lengths[:-1]) <= max(lengths) <= 30
    assert sum(lengths) == pytest.approx(75, abs=0.01)
    told = [e for n in range(len(lengths)) for e in live.record(live.backlog[0], saying(f" {n}."))]
    *deltas, done = told
    assert "".join(each.text for each in deltas) == done.text
    assert done.text == " ".join(f"{n}." for n in range(len(lengths)))
    assert done.seconds == pytest.approx(75, abs=0.01)


def test_partial_passes_add_text_only_in_a_steady_language_and_before_their_turn_ends():
    live, _ = heard(voice(1), detection=None)

    def next_partial():
        live.append(bare(voice(2)))
        excerpt = live.partial()
        assert live.partial() is None
        return excerpt

    for language in ("russian", "russian", "spanish", "spanish"):
        assert live.record(next_partial(), saying(" One two three", language)) == []
    (event,) = live.record(next_partial(), saying(" One two three four", "spanish"))
    assert event.text == "One two"
    late = next_partial()
    live.commit()
    assert live.record(late, saying(" One two three four five", "spanish")) == []


def test_a_failed_or_cleared_turn_is_never_completed():
    live, _ = heard(voice(65), detection=None)
    assert live.record(live.backlog[0], None) == []
    live.commit()
    assert not live.backlog
    live.append(bare(voice(35)))
    (running,) = live.backlog
    live.clear()
    assert live.record(running, saying(" Late.")) == []
    with pytest.raises(InvalidRequestError, match="needs 100 ms"):
        live.commit()
