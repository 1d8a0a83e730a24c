"""Holds Whisper's segments against the voice detector, to find the speech that it passed over."""

from dataclasses import replace
from statistics import median_high

from npu_engine.media.audio import SAMPLE_RATE
from npu_engine.media.windows import FRAME, Window, best_pause
from npu_engine.pipelines.transcribe.results import Segment

# In seconds. A part must be this much shorter than its window to be worth another pass.
LEAST_PROGRESS = 1.0

_SECOND = SAMPLE_RATE // FRAME  # In frames, as the next four are.
# Whisper's times are often whole seconds, so speech this near a segment may well be in its text.
# Decoded again, it would be written twice, or be misheard for being cut mid-word.
_SLACK = _SECOND
_PHRASE = 3 * _SECOND // 2  # More speech than the slack can explain, however near it lies.
_FRINGE = _SECOND // 2  # The most of its neighbour's speech that a segment is fitted past.
_LEAD = _SECOND // 5  # The detector may be this late for a word's first sound.

_SLOW_PACE = 13.0  # In bytes of UTF-8 for a second of speech. A quick speaker makes 20.
# A segment has lost words if its text accounts for less than this share of its speech, and for
# at least this many seconds too few.
_SPARSE_SHARE, _SPARSE_SECONDS = 0.65, 2.5
_HALVED_SECONDS = 10.0  # A window with this much speech and no text at all is tried in halves.


def fill_gaps(window: Window, segments: list[Segment]) -> list[Segment | Window]:
    """The segments in order, and between them the parts of the window to decode again."""
    if not segments:
        return [*_halves(window)] if window.speech_seconds >= _HALVED_SECONDS else []
    edges = [[round((at - window.start) * _SECOND) for at in (s.start, s.end)] for s in segments]
    spans = [window.part(first, end) for first, end in edges]
    pace = _pace(segments, spans)
    parts: list[Segment | Window] = []
    covered = 0
    for segment, span, (first, end) in zip(segments, spans, edges, strict=True):
        parts += _missed(window, covered, first)
        if _is_sparse(segment, span, pace):
            parts += _halves(span)
        else:
            parts.append(_fitted(window, segment, first, end))
        covered = end
    return parts + _missed(window, covered, len(window.is_speech))


def _missed(window: Window, first: int, end: int) -> list[Window]:
    """What is to be decoded of the frames between two segments, or a segment and an edge."""
    gap = window.part(first, end)
    lead, tail = (_SLACK if is_inner else 0 for is_inner in (first, end < len(window.is_speech)))
    beyond_slack = gap.part(lead, max(0, end - first - tail))
    if not beyond_slack.speech_runs() and gap.is_speech.sum() < _PHRASE:
        return []
    speech = gap.trimmed()
    return [speech] if speech and speech.seconds <= window.seconds - LEAST_PROGRESS else []


def _pace(segments: list[Segment], spans: list[Window]) -> float:
    """The window's usual bytes for a second of speech."""
    paces = [
        len(segment.text.encode()) / span.speech_seconds
        for segment, span in zip(segments, spans, strict=True)
        if span.speech_seconds >= _SPARSE_SECONDS
    ]
    return max(_SLOW_PACE, median_high(paces or [0.0]))


def _is_sparse(segment: Segment, span: Window, pace: float) -> bool:
    """Whisper may skip a speaker, and stretch the next one's segment over the hole."""
    written, spoken = len(segment.text.encode()) / pace, span.speech_seconds
    return written < min(_SPARSE_SHARE * spoken, spoken - _SPARSE_SECONDS)


def _halves(span: Window) -> list[Window]:
    """Decoded whole, it would only go the same way again."""
    quarter = len(span.is_speech) // 4
    cut = best_pause(span.part(0, 3 * quarter).samples, quarter)
    return list(filter(None, [span.part(0, cut).trimmed(), span.part(cut).trimmed()]))


def _fitted(window: Window, segment: Segment, first: int, end: int) -> Segment:
    """Whisper counts a pause into the segment beside it, which would show a subtitle early."""
    own = [
        (begins, stops)
        for begins, stops in window.speech_runs()
        if min(stops, end) - max(begins, first) > min(_FRINGE, (stops - begins) // 2)
    ]
    if not own:
        return segment
    frames = own[0][0] - _LEAD, own[-1][1] + _LEAD
    start, stop = (round(window.start + frame / _SECOND, 3) for frame in frames)
    return replace(segment, start=max(start, segment.start), end=min(stop, segment.end))
