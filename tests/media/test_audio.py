import io
import socket
import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npu_engine import InvalidRequestError
from npu_engine.media.audio import read_audio
from npu_engine.media.timeline import place_frames
from tests.support.sound import CLIPS, RATE, clip, encode, noise, silence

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
    ("avi", "libmp3lame", 44100, "stereo"),
    ("mpegts", "mp2", 48000, "stereo"),
    ("au", "pcm_s16be", 8000, "mono"),
    ("asf", "wmav2", 44100, "stereo"),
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


def test_amr_keeps_the_silence_that_it_does_not_encode():
    samples = decode((CLIPS / "apples.amr").read_bytes())
    assert len(samples) == pytest.approx(3 * RATE + len(clip("apples")), abs=0.15 * RATE)
    assert np.abs(samples[: 3 * RATE]).max() < 0.01 < samples[3 * RATE :].std()


def test_a_stream_that_changes_its_rate_midway():
    joined = encode(TONE, "adts", "aac", 44100) + encode(TONE, "adts", "aac", 22050, "stereo")
    assert len(decode(joined)) == pytest.approx(4 * RATE, rel=0.05)


@pytest.mark.parametrize("form", [("webm", "libopus", 48000), ("mp3", "libmp3lame"), ("wav",)])
def test_a_recording_that_was_cut_off_gives_what_it_has(form):
    data = encode(TONE, *form)
    assert 0.5 * RATE < len(decode(data[: len(data) * 2 // 3])) < 1.6 * RATE


def tracks(*plans, container="matroska", codec="pcm_s16le", default=None):
    """A plan is {seconds: samples}: where each stretch of a track's sound starts."""
    file = io.BytesIO()
    with av.open(file, "w", format=container) as output:
        streams = [output.add_stream(codec, rate=RATE, layout="mono") for _ in plans]
        if default is not None:
            streams[default].disposition = av.stream.Disposition.default.value
        for stream, plan in zip(streams, plans, strict=True):
            for seconds, samples in plan.items():
                for first in range(0, len(samples), 320):
                    piece = (samples[None, first : first + 320] * 32767).astype(np.int16)
                    frame = av.AudioFrame.from_ndarray(piece, "s16", "mono")
                    frame.sample_rate, frame.time_base = RATE, Fraction(1, RATE)
                    frame.pts = round(seconds * RATE) + first
                    output.mux(stream.encode(frame))
            output.mux(stream.encode(None))
    return file.getvalue()


def sounding(samples):
    """The seconds at which sound starts and stops."""
    is_loud = samples[: len(samples) // 160 * 160].reshape(-1, 160).std(axis=1) > 0.1
    return np.flatnonzero(np.diff(is_loud, prepend=False, append=False)) / 100


@pytest.mark.parametrize(
    ("form", "starts", "expected"),
    [
        ({}, [5, 20], [5, 7, 20, 22]),
        ({}, [0, 2.05], [0, 4]),
        ({}, [7200, 7210], [0, 2, 10, 12]),
        ({"container": "mpegts", "codec": "mp2"}, [50, 60], [0, 2, 10, 12]),
        ({"container": "mpegts", "codec": "mp2"}, [50, 9000], [0, 4]),
    ],
    ids=["pauses", "jitter", "live clock", "broadcast", "splice"],
)
def test_sound_is_placed_at_its_timestamps(form, starts, expected):
    samples = decode(tracks(dict.fromkeys(starts, TONE), **form))
    assert sounding(samples) == pytest.approx(expected, abs=0.1)


def test_one_wrong_timestamp_moves_nothing():
    with av.open(io.BytesIO(tracks({0: TONE}))) as container:
        frames = list(container.decode())
        frames[50].pts += 9000
        assert {start for start, _ in place_frames(container, frames)} == {0}


def test_a_pause_counts_toward_the_limit():
    with pytest.raises(InvalidRequestError, match="limit of 60 seconds"):
        decode(tracks({0: TONE, 10**6: TONE}))


def damaged_in_the_middle(*form):
    """18 s of faint noise, whose last two hold a tone."""
    data = encode(noise(18, 0.02) + np.concatenate([silence(16), TONE]), *form)
    third = len(data) // 3
    return data[:third] + bytes(third) + data[2 * third :]


@pytest.mark.parametrize(
    "form",
    [
        ("flac", "flac"),
        ("ipod", "aac"),
        ("ogg", "libopus"),
        ("asf", "wmav2"),
        ("avi", "libmp3lame"),
    ],
)
def test_times_are_kept_after_a_damaged_part(form):
    assert sounding(decode(damaged_in_the_middle(*form))) == pytest.approx([16, 18], abs=0.15)


@pytest.mark.parametrize("form", [("mp3", "libmp3lame"), ("adts", "aac")])
def test_damage_is_refused_where_it_loses_the_times(form):
    with pytest.raises(InvalidRequestError, match=r"damaged at [56]\.\d s"):
        decode(damaged_in_the_middle(*form))


def test_tags_and_padding_are_not_damage():
    data = encode(TONE, "mp3", "libmp3lame")
    cover = b"ID3\3\0\0\0\1\0\0" + bytes(1 << 14)
    for whole in (cover + data + cover + data, data + data + bytes(50_000)):
        assert len(decode(whole)) == pytest.approx(4 * RATE, rel=0.1)


@pytest.mark.parametrize(("default", "seconds"), [(None, 1), (0, 1), (1, 2)])
def test_the_default_track_is_read(default, seconds):
    assert len(decode(tracks({0: silence(1)}, {0: TONE}, default=default))) == seconds * RATE


@pytest.mark.parametrize(
    ("gains", "mixed"),
    [([1, -1], 1), ([1, -0.8], 0.9), ([1, -1, -1, 1], 1), ([1, 0], 0.5), ([1, -0.1], 0.45)],
)
def test_channels_do_not_cancel(gains, mixed):
    data = encode(np.outer(TONE, gains).astype(np.float32), layout=f"{len(gains)}c")
    np.testing.assert_allclose(decode(data), mixed * TONE, atol=1e-6)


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
