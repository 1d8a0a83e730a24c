"""What the engine's thread promises to listeners, and to the jobs that share it."""

import io
import queue
import threading

import pytest

from npu_engine import (
    Completion,
    Engine,
    EngineStoppedError,
    GenerationError,
    InvalidRequestError,
    ModelConfig,
    SamplingParams,
)
from npu_engine.pipelines.generate.output import OutputProcessor
from npu_engine.runtime import host_jobs
from tests.support.batches import run_together
from tests.support.encoders import save_model, save_wav2vec2
from tests.support.servers import wait_until
from tests.support.sound import recording, voice

LONG = SamplingParams(max_tokens=500, ignore_eos=True, seed=0)


def test_a_listener_may_close_the_engine(tiny):
    parts = queue.SimpleQueue()
    with Engine(tiny) as engine:

        def listener(updates):
            engine.close()
            parts.put(updates[0][1])

        engine.submit([engine.model().request([5], LONG)], listener)
        while not (last := parts.get(timeout=60)).is_last:
            pass
        assert isinstance(last.error, EngineStoppedError)
        assert not engine.healthy


def test_an_unhashable_listener_is_refused_before_it_can_stop_the_engine(engine):
    class Collector(list):
        __call__ = list.extend

    with pytest.raises(InvalidRequestError, match="hashable"):
        engine.submit([engine.model().request([5], LONG)], Collector())
    assert engine.healthy


def test_a_listener_that_would_wait_for_the_engine_is_refused(engine):
    errors = queue.SimpleQueue()

    def listener(_):
        with pytest.raises(InvalidRequestError, match="listener cannot wait") as refusal:
            engine.generate([5])
        errors.put(refusal)

    engine.submit([engine.model().request([5], SamplingParams(max_tokens=1))], listener)
    assert errors.get(timeout=60)


def test_a_fault_in_one_output_processor_ends_that_request_alone(engine, monkeypatch):
    def answers():
        params = [SamplingParams(max_tokens=n, seed=0, ignore_eos=True) for n in (8, 9)]
        return run_together(engine, [engine.model().request([5], each) for each in params])

    expected, add = answers(), OutputProcessor.add
    monkeypatch.setattr(
        OutputProcessor, "add", lambda o, *a: 1 / 0 if o._params.max_tokens == 9 else add(o, *a)
    )
    healthy, faulty = answers()
    assert healthy == expected[0]
    assert isinstance(faulty.error, GenerationError)
    assert engine.stats()["tiny"].kv_blocks.held == 0


def test_thirty_two_short_prompts_take_one_pass(tiny):
    with Engine(ModelConfig(tiny, name="tiny")) as engine:
        model, params = engine.model(), SamplingParams(max_tokens=1, seed=0, logprobs=0)
        prompts = [[5, 6, 7, 8 + n] for n in range(32)]
        together = run_together(engine, [model.request(each, params) for each in prompts])
        prefill = engine.program_stats()["tiny"]["prefill"]
        assert (prefill.real_rows, prefill.padding_rows) == (128, 31)
        assert together == [engine.generate(each, params) for each in prompts]


@pytest.mark.parametrize("npu", ["host", "atom"])
def test_giving_way_to_a_better_priority_changes_no_answer(tiny, npu):
    with Engine(ModelConfig(tiny, name="tiny", npu=npu, max_num_seqs=1)) as engine:
        model, short = engine.model(), SamplingParams(max_tokens=3, seed=0, ignore_eos=True)
        expected = engine.generate([5], LONG), engine.generate([6], short)
        worse, better = model.request([5], LONG), model.request([6], short)
        better.priority, steps = -1, queue.SimpleQueue()

        def listener(updates):
            steps.put(updates)
            if worse.generated > 20 and not better.submitted:
                engine.submit([better], steps.put)

        engine.submit([worse], listener)
        parts = {worse: [], better: []}
        while not (parts[worse] and parts[worse][-1].is_last):
            for request, part in steps.get(timeout=60):
                parts[request].append(part)
        assert tuple(map(Completion.join, parts.values())) == expected
        assert engine.stats()["tiny"].preemptions == 1


def test_an_encoders_listener_still_gets_a_completion(tmp_path):
    with Engine(save_model(tmp_path, "bert")) as engine:
        job = engine.encoder().embed(["a text"])
        assert run_together(engine, [job]) == [Completion(finish_reason="stop")]
        assert len(job.result()) == len(job.results()) == 1


class Held(io.BytesIO):
    """A recording that cannot be read until it is released."""

    def __init__(self):
        super().__init__(recording(voice(2)).getvalue())
        self.released = threading.Event()

    def read(self, size=-1):
        assert self.released.wait(60)
        return super().read(size)


@pytest.fixture(scope="module")
def speech(tmp_path_factory):
    folder = save_wav2vec2(tmp_path_factory.mktemp("ctc"))
    with Engine(ModelConfig(folder, name="ctc")) as engine:
        yield engine


def test_a_transcription_is_submitted_as_any_job_is(speech):
    job = speech.transcription(recording(voice(2)))
    (whole,) = run_together(speech, [job])
    assert job.result() == speech.transcribe(recording(voice(2)))
    assert (whole.text.strip(), whole.finish_reason) == (job.result().text, "stop")
    assert whole.text


def test_recordings_past_the_limit_wait_in_the_queue_and_can_be_cancelled(speech, monkeypatch):
    monkeypatch.setattr(host_jobs, "MAX_RUNNING", 1)
    files, parts = [Held(), Held()], queue.SimpleQueue()
    first, second = map(speech.transcription, files)
    speech.submit([first, second], parts.put)
    wait_until(lambda: first.thread and speech.stats()["ctc"].waiting == 1)
    second.cancel()
    ((job, part),) = parts.get(timeout=60)
    assert (job, str(part.error), second.thread) == (
        second,
        "The transcription was cancelled.",
        None,
    )
    files[0].released.set()
    while not parts.get(timeout=60)[-1][1].is_last:
        pass
    assert first.result().text
