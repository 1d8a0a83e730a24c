"""Which language a recording's windows are decoded in, and which one it is reported as."""

from collections import defaultdict
from collections.abc import Iterable

from npu_engine.media.windows import Window
from npu_engine.pipelines.transcribe.results import Segment

_LIKELY = 0.5
_AMPLE_SECONDS = 5.0


def is_conclusive(window: Window, probability: float) -> bool:
    """Whether a window's language can stand for the recording's. A cough or a name cannot."""
    return probability >= _LIKELY or window.speech_seconds >= _AMPLE_SECONDS


def main_language(segments: Iterable[Segment]) -> str:
    """The one that is spoken longest."""
    seconds: dict[str, float] = defaultdict(float)
    for segment in segments:
        seconds[segment.language] += segment.end - segment.start
    return max(seconds, key=seconds.__getitem__, default="unknown")
