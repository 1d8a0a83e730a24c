import io
import socket
import struct

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npu_engine import InvalidRequestError
from npu_engine.tasks.speech.audio import read_audio
from tests.support.sound import RATE, encode

TONE = (0.3 * np.sin(2 * np.pi * 440 / RATE * np.arange(2 * RATE))).astype(np.float32)
FORMS = [
    ("wav", "pcm_s16le", 8000, "mono"),
    ("wav", "pcm_u8", 11025, "stereo"),
    ("wav", "pcm_s24le", 96000, "5.1"),
    ("wav", "pcm_f32le", 44100, "hexadecagonal"),
    ("wav", "pcm_mulaw", 8000, "mono"),
    ("flac", "flac", 44100, "stereo"),
    ("mp3", "libmp3lame", 22050, "stereo"),
    ("adts", "aac", 44100, "stereo"),
    ("ipod", "aac", 48000, "mono"),
    ("mp4", "aac", 32000, "5.1"),
    ("ogg", "libopus", 48000, "stereo"),
    ("opus", "libopus", 24000, "mono"),
    ("webm", "libopus", 48000, "mono"),
]


def decode(data, max_seconds=60):
    return np.concatenate(list(read_audio(io.BytesIO(data), max_seconds)))


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_tone(form):
    samples = decode(encode(TONE, *form))
    assert samples.dtype == np.float32
    assert len(samples) == pytest.approx(len(TONE), abs=0.06 * RATE)
    second = samples[RATE // 2 :][:RATE]
    assert np.abs(np.fft.rfft(second)).argmax() == 440
    assert second.std() == pytest.approx(TONE.std(), rel=0.2)


def test_a_stream_that_changes_its_rate_midway():
    joined = encode(TONE, "adts", "aac", 44100) + encode(TONE, "adts", "aac", 22050, "stereo")
    assert len(decode(joined)) == pytest.approx(4 * RATE, rel=0.05)


@pytest.mark.parametrize("form", [("webm", "libopus", 48000), ("mp3", "libmp3lame"), ("wav",)])
def test_a_recording_that_was_cut_off_gives_what_it_has(form):
    data = encode(TONE, *form)
    assert 0.5 * RATE < len(decode(data[: len(data) * 2 // 3])) < 1.6 * RATE


def silent_film():
    file = io.BytesIO()
    with av.open(file, "w", format="mp4") as output:
        stream = output.add_stream("mpeg4", rate=1, width=16, height=16)
        output.mux(stream.encode(av.VideoFrame(16, 16, "yuv420p")) + stream.encode(None))
    return file.getvalue()


def at_rate(rate):
    data = encode(TONE)
    return data[:24] + struct.pack("<I", rate) + data[28:]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (b"not audio at all" * 99, "cannot be decoded"),
        (silent_film(), "no audio track"),
        (b"data".join([encode(TONE).split(b"data")[0], bytes(4)]), "holds no sound"),
        (encode(TONE * np.nan), "not finite"),
        (encode(TONE * 32768), "far outside -1 to 1"),
        (at_rate(999), "sample rate must be"),
        (at_rate(1), "longer than the limit"),
        (encode(np.zeros(62 * RATE, np.float32), "flac", "flac"), "limit of 60 seconds"),
        (encode(np.zeros(60 * RATE + 99, np.float32), "flac", "flac"), "limit of 60 seconds"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_by_its_cause(data, message):
    with pytest.raises(InvalidRequestError, match=message):
        decode(data)


def test_a_long_recording_is_refused_before_any_of_it_is_given():
    runs = read_audio(io.BytesIO(encode(np.tile(TONE, 9), "webm", "libopus", live="1")), 10)
    with pytest.raises(InvalidRequestError, match="longer"):
        next(runs)


def test_a_playlist_opens_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "secret.wav").write_bytes(encode(TONE))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/a.wav"
        for target in ("secret.wav", url):
            hls = f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{target}\n#EXT-X-ENDLIST\n"
            for playlist in (hls, f"ffconcat version 1.0\nfile {target}\n"):
                with pytest.raises(InvalidRequestError, match="cannot be decoded"):
                    decode(playlist.encode())
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@settings(max_examples=300)
@given(st.sampled_from([encode(TONE[:4000], *form) for form in FORMS]), st.randoms())
def test_a_damaged_file_decodes_or_is_refused(data, random):
    damaged = bytearray(data)
    for _ in range(random.randint(1, 8)):
        damaged[random.randrange(min(len(data), random.choice([64, 10**9])))] = random.randrange(
            256
        )
    try:
        outcome = "sound" if np.isfinite(decode(bytes(damaged))).all() else "not finite"
    except InvalidRequestError as error:
        outcome = error.param
    assert outcome in ("sound", "file")
