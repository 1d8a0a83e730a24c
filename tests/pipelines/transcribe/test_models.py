import re
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from transformers import (
    AutoModelForCTC,
    AutoModelForSpeechSeq2Seq,
    Wav2Vec2CTCTokenizer,
    Wav2Vec2FeatureExtractor,
    WhisperTimeStampLogitsProcessor,
)

from npu_engine import (
    Engine,
    GenerationError,
    InvalidRequestError,
    ModelConfig,
    SamplingParams,
    TranscriptionParams,
)
from npu_engine.media.windows import Window
from npu_engine.pipelines.decoding import worker
from npu_engine.pipelines.decoding.beam_search import BeamSearch, Hypothesis
from npu_engine.pipelines.decoding.cross_encoder import CrossEncoder
from npu_engine.pipelines.decoding.runner import Runner
from npu_engine.pipelines.decoding.sampler import Sampler
from npu_engine.pipelines.transcribe import language
from npu_engine.pipelines.transcribe.attempt import Attempt
from npu_engine.pipelines.transcribe.whisper_policy import WhisperPolicy
from npu_engine.runtime import job
from tests.support.checkpoints import edit_json
from tests.support.encoders import save_wav2vec2, save_whisper
from tests.support.servers import wait_until
from tests.support.sound import RATE, marked, noise, recording, silence, voice

SMALL = {"block_size": 16, "max_num_seqs": 4, "prefill_chunk_size": 7}


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    return save_whisper(tmp_path_factory.mktemp("whisper"))


@pytest.fixture(scope="module")
def speech(whisper):
    with Engine(ModelConfig(whisper, **SMALL)) as engine:
        yield engine


def run_window(engine, samples, **options):
    params = TranscriptionParams(**options)
    model = engine.speech_model()
    request = model.job(marked(samples), params, params.language_code or model.sole_language)
    engine.run(request)
    return request


def prompt_of(request):
    """What stands between the token that marks a prompt and the start token."""
    tokens, vocabulary = request.sequences[0].tokens, request.policy.attempt.vocabulary
    prompt = tokens[1 : tokens.index(vocabulary.start)]
    return len(prompt), vocabulary.spell(prompt)


def spy(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a: calls.append(a[1:]) or original(*a))
    return calls


@pytest.mark.parametrize("executor", ["native", "reference"])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.02)])
@pytest.mark.parametrize("form", [{}, {"multilingual": False, "num_mel_bins": 128}])
def test_whisper_matches_transformers(tmp_path, monkeypatch, executor, dtype, tolerance, form):
    folder, logits, read = save_whisper(tmp_path, **form), {}, Sampler.read

    def keep_logits(sampler, program, rows):
        logits[rows[0].position] = program.read("logits")[0].copy()
        return read(sampler, program, rows)

    monkeypatch.setattr(Sampler, "read", keep_logits)
    with Engine(ModelConfig(folder, dtype=dtype, **SMALL), executor=executor) as engine:
        options = {"language": "en", "prompt": "the dog sleeps", "word_times": True}
        request = run_window(engine, noise(4), temperature=1, **options)

    oracle = AutoModelForSpeechSeq2Seq.from_pretrained(folder, attn_implementation="eager")
    with torch.no_grad():
        expected = oracle(
            torch.from_numpy(request.sequences[0].encoder_input.tensors["spectrogram"]),
            decoder_input_ids=torch.tensor([request.sequences[0].tokens[:-1]]),
            output_attentions=True,
        )
    assert len(logits) > 10
    errors = [np.abs(row - expected.logits[0, at].numpy()).mean() for at, row in logits.items()]
    assert np.mean(errors) < tolerance
    attention = request.policy.attempt.attention
    last = torch.cat([expected.cross_attentions[1][0, :1], expected.cross_attentions[2][0]])[:, -1]
    np.testing.assert_allclose(attention[max(attention)], last[:, :200], atol=tolerance / 10)


def test_the_timestamp_rules_are_transformers(speech):
    vocabulary = speech.speech_model()._vocabulary
    config = SimpleNamespace(
        no_timestamps_token_id=vocabulary.first_timestamp - 1,
        eos_token_id=vocabulary.end,
        max_initial_timestamp_index=50,
    )
    rules = WhisperTimeStampLogitsProcessor(config, 0, _detect_timestamp_from_logprob=False)
    usable = vocabulary._usable[: vocabulary.size]
    for seed in range(4):
        tokens = run_window(speech, noise(5, seed=seed), temperature=1).policy.attempt.tokens
        for length in range(len(tokens)):
            scores = rules(torch.tensor([tokens[:length]]).long(), torch.zeros(1, vocabulary.size))
            bits = np.unpackbits(
                vocabulary.allowed_after(tokens[:length]).view("u1"), bitorder="little"
            )
            assert np.array_equal(bits[: vocabulary.size], scores[0].isfinite().numpy() & usable)
            assert bits[tokens[length]]


def test_detection_and_fallback_share_one_run_of_the_encoder(speech, monkeypatch):
    encodings = spy(monkeypatch, CrossEncoder, "_encode")
    attempts = spy(monkeypatch, WhisperPolicy, "_accept")
    request = run_window(speech, noise(6), prompt="hello " * 500 + "<|translate|> fox")
    assert (len(encodings), len(attempts)) == (1, 6)  # Random weights are never sure.
    assert request.detected_language in ("en", "de", "ja")
    length, prompt = prompt_of(request)
    assert length == 30
    assert prompt.endswith(b"hello < |translate|> fox")


def test_a_search_that_went_badly_is_tried_again_by_sampling(speech, monkeypatch):
    encodings = spy(monkeypatch, CrossEncoder, "_encode")
    attempts, steps = (
        spy(monkeypatch, WhisperPolicy, "_accept"),
        spy(monkeypatch, Runner, "run_decode"),
    )
    run_window(speech, noise(6), beam_size=3)
    assert [attempt.temperature for (attempt,) in attempts] == [0, 0.2, 0.4, 0.6, 0.8, 1]
    rows = [len(spans) for (spans,) in steps]
    assert (len(encodings), max(rows), rows[-1]) == (1, 3, 1)


@pytest.mark.parametrize(("ends", "chosen"), [((2, 6, 6), 1), ((6, 2, 6), 0), ((2, 3, 2), 0)])
def test_the_best_beam_that_reaches_the_windows_end_is_taken(speech, monkeypatch, ends, chosen):
    vocabulary = speech.speech_model()._vocabulary
    zero = vocabulary.first_timestamp

    def saying(word, seconds):
        sentence = f" {word} sleeps in the sun, and then it jumps over a lazy river"
        text = vocabulary.tokenizer.encode(sentence, add_special_tokens=False).ids
        tokens = (zero, *text, zero + 50 * seconds, vocabulary.end)
        return Hypothesis(tokens, -1.0, (None,) * len(tokens))

    finished = list(map(saying, ("the dog", "the fox", "a dog"), ends))
    monkeypatch.setattr(BeamSearch, "step", lambda self, *_: setattr(self, "finished", finished))
    request = run_window(speech, noise(6), beam_size=3)
    assert tuple(request.policy.attempt.tokens) == finished[chosen].tokens


def test_hotwords_outlast_a_long_prompt(speech):
    request = run_window(speech, noise(1), hotwords="fox", prompt="hello " * 500 + "dog")
    length, prompt = prompt_of(request)
    assert length == 30
    assert re.fullmatch(rb" fox.*hello dog", prompt)


def test_a_doubtful_word_does_not_settle_the_language(speech, monkeypatch):
    monkeypatch.setattr(language, "_LIKELY", 1)
    assert run_window(speech, noise(1)).detected_language is None
    assert run_window(speech, noise(6)).detected_language


def test_a_turbo_checkpoint_transcribes_but_does_not_translate(tmp_path):
    with Engine(ModelConfig(save_whisper(tmp_path, encoder_layers=4), **SMALL)) as engine:
        assert engine.transcribe(recording(voice(3))).text
        with pytest.raises(InvalidRequestError, match="not trained to translate"):
            engine.transcribe(recording(voice(3)), TranscriptionParams(translate=True))


def test_uploads_share_steps_and_give_what_they_do_alone(whisper, speech, monkeypatch):
    params = TranscriptionParams(word_times=True)
    sounds = [voice(3 + 4 * seed, seed=seed) for seed in range(4)]
    alone = [speech.transcribe(recording(sound), params) for sound in sounds]
    steps = spy(monkeypatch, Runner, "run_decode")
    monkeypatch.setattr(job, "TURN_SECONDS", 0)
    config = ModelConfig(whisper, block_size=16, num_kv_blocks=5)
    with Engine(config, threads=3) as engine, ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda s: engine.transcribe(recording(s), params), sounds)) == alone
        assert engine.stats()[str(whisper)].preemptions > 0
    assert max(len(spans) for (spans,) in steps) > 1
    for transcript, sound in zip(alone, sounds, strict=True):
        segments = transcript.segments
        for timed in (segments, [word for segment in segments for word in segment.words]):
            times = [0, *(t for each in timed for t in (each.start, each.end)), len(sound) / RATE]
            assert all(earlier <= later for earlier, later in pairwise(times))
    assert all(transcript.text for transcript in alone[1:])


def test_chat_steps_run_between_the_encoders_segments(tiny, whisper, monkeypatch):
    monkeypatch.setattr(job, "TURN_SECONDS", 0)
    order, advance, decode = [], worker.run_for_a_turn, Runner.run_decode
    chatting, submitted = threading.Event(), threading.Event()

    def record_decode(*arguments):
        chatting.set()
        assert submitted.wait(60)
        order.append("d")
        return decode(*arguments)

    monkeypatch.setattr(worker, "run_for_a_turn", lambda *a: order.append("e") or advance(*a))
    monkeypatch.setattr(Runner, "run_decode", record_decode)
    with Engine(tiny, ModelConfig(whisper, **SMALL)) as engine, ThreadPoolExecutor() as pool:
        pool.submit(engine.generate, "hi", SamplingParams(max_tokens=99, ignore_eos=True))
        assert chatting.wait(60)
        pool.submit(run_window, engine, noise(3), temperature=1)
        wait_until(lambda: engine.stats()[str(whisper)].waiting)
        submitted.set()
    assert "ed" * 6 in "".join(order)


def test_an_unfinished_window_is_taken_up_where_it_stopped(speech):
    vocabulary, window = speech.speech_model()._vocabulary, marked(noise(2.5), 10)
    zero, end = vocabulary.first_timestamp, vocabulary.end

    def read(*tokens):
        parts = Attempt(vocabulary, 0, tokens=list(tokens)).read(window, "en")
        return [
            each.start if isinstance(each, Window) else (each.start, each.end) for each in parts
        ]

    assert read(zero, 70, zero + 100, end) == [(10, 12)]
    assert read(zero, 70, zero + 100, zero + 110, end) == [(10, 12), 12]
    assert read(zero, 70, zero + 100, zero + 110, 71, 72) == [(10, 12), 12]
    assert read(zero + 5, 70, 71, end) == [(10.1, 12.5)]
    assert read(zero, 70, zero + 5, zero + 5, 71) == [(10, 10.1), (10.1, 12.5)]


def test_a_confident_chant_beats_a_guess_and_a_guess_beats_a_loop(speech):
    vocabulary = speech.speech_model()._vocabulary

    def merit(tokens, logprob):
        return Attempt(vocabulary, 0, tokens=tokens, total_logprob=logprob * len(tokens)).merit

    chant, guess = [70] * 90 + [vocabulary.end], [70, 71, vocabulary.end]
    assert merit(chant, -0.1) > merit(guess, -0.7) > merit(chant[:-1], -0.01)


def test_a_short_context_takes_short_windows(tmp_path):
    folder = save_whisper(tmp_path, max_target_positions=128)
    with Engine(ModelConfig(folder, max_model_len=64, **SMALL)) as engine:
        assert engine.speech_model().window_samples == 3 * RATE


def test_cancelling_frees_the_work(speech):
    transcription = speech.transcription(recording(voice(60)), TranscriptionParams(language="de"))
    segments = iter(transcription)
    next(segments)
    transcription.cancel()
    with pytest.raises(GenerationError, match="cancelled"):
        list(segments)
    (name,) = speech.models
    wait_until(lambda: speech.stats()[name].running == speech.stats()[name].kv_cache_usage == 0)


def test_what_a_checkpoint_cannot_do_is_refused(tmp_path):
    folder = save_whisper(tmp_path, multilingual=False)
    edit_json(folder / "generation_config.json", alignment_heads=None)
    with Engine(ModelConfig(folder, quantization="int8", **SMALL)) as engine:
        assert engine.transcribe(recording(voice(1))).language == "english"
        for options, message in [
            ({"language": "German"}, "does not know the language"),
            ({"translate": True}, "cannot translate"),
            ({"word_times": True}, "alignment_heads"),
            ({"multilingual": True}, "cannot be multilingual"),
            ({"hotwords": "fox " * 99}, "hotwords takes at most 30 tokens"),
        ]:
            with pytest.raises(InvalidRequestError, match=message):
                engine.transcribe(recording(voice(1)), TranscriptionParams(**options))


@pytest.mark.parametrize(
    ("executor", "dtype", "tolerance"),
    [("native", "float32", 1e-4), ("reference", "float32", 1e-4), ("native", "bfloat16", 0.02)],
)
@pytest.mark.parametrize(
    "form", [{}, {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True}]
)
def test_wav2vec2_matches_transformers(tmp_path, executor, dtype, tolerance, form):
    folder = save_wav2vec2(tmp_path, **form)
    oracle = AutoModelForCTC.from_pretrained(folder)
    tokenizer = Wav2Vec2CTCTokenizer(folder / "vocab.json")
    with Engine(ModelConfig(folder, dtype=dtype), executor=executor) as engine:
        # Longest first, so that a bucket's padding holds another recording's frames.
        for seconds in (16, 8.5, 3.99, 2.1, 0.3):
            sound = noise(seconds) * np.linspace(0.2, 2, int(seconds * RATE), dtype="f4") + 0.1
            inputs = Wav2Vec2FeatureExtractor()(sound, sampling_rate=RATE, return_tensors="pt")
            with torch.no_grad():
                expected = oracle(**inputs).logits[0]
            ran = run_window(engine, sound)
            logits = torch.from_numpy(ran.items[0].result)
            assert (logits - expected).abs().mean() < tolerance
            labels = [0 if label < 4 else label for label in logits.argmax(-1).tolist()]
            text = "".join(segment.text for segment in ran.result())
            assert text.split() == tokenizer.decode(labels).split()
        assert engine.transcribe(recording(silence(3))).text == ""
        for name, value in {"prompt": "x", "hotwords": "x", "multilingual": True}.items():
            with pytest.raises(InvalidRequestError, match=f"takes no {name}"):
                engine.transcribe(recording(voice(1)), TranscriptionParams(**{name: value}))
