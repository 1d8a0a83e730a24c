from npu_engine.scheduling.cache_groups import PagedCache
from npu_engine.scheduling.scheduler import Prefill, Scheduler
from npu_engine.scheduling.sequence import Sequence
from npu_engine.scheduling.slots import Slots


def make(blocks=100, max_running=8, **options):
    return Scheduler([PagedCache(blocks, block_size=4, **options)], max_running, chunk_size=8)


def turn(scheduler):
    """Run one piece of work, and say what it was."""
    work = scheduler.schedule()
    is_prefill = isinstance(work, Prefill)
    for sequence in [work.sequence] if is_prefill else work.sequences:
        scheduler.advance(sequence, work.end - work.start if is_prefill else 1)
        if sequence.computed == len(sequence.tokens):
            sequence.tokens.append(0)
    return f"{work.start}-{work.end}" if is_prefill else f"x{len(work.sequences)}"


def cached_tokens(scheduler, tokens, keys=()):
    sequence = Sequence(tokens, keys)
    scheduler.add(sequence)
    while sequence.computed < len(tokens):
        turn(scheduler)
    scheduler.remove(sequence)
    return sequence.cached_tokens


def test_a_long_prompt_alternates_with_running_streams():
    scheduler = make()
    scheduler.add(Sequence([1, 2]))
    scheduler.add(Sequence(range(20)))
    turns = [turn(scheduler) for _ in range(9)]
    assert turns == ["0-2", "x1", "0-8", "x1", "8-16", "x1", "16-20", "x2", "x2"]


def test_only_whole_blocks_of_an_equal_prefix_are_reused():
    scheduler, text = make(), list(range(12))
    assert cached_tokens(scheduler, text) == 0
    assert cached_tokens(scheduler, [*text, 99]) == 12
    assert cached_tokens(scheduler, text) == 8  # The last token has to run.
    assert cached_tokens(scheduler, [*text[:7], 99, 99]) == 4
    assert cached_tokens(scheduler, text[4:]) == 0
    assert cached_tokens(scheduler, text, keys=("adapter",)) == 0


def test_prefix_caching_can_be_off():
    scheduler = make(prefix_caching=False)
    assert [cached_tokens(scheduler, range(12)) for _ in range(2)] == [0, 0]


def test_eviction_takes_the_tail_of_the_least_recently_used():
    scheduler = make(blocks=5)
    old, recent = [1] * 9, [2] * 9
    for tokens in (old, recent, [3] * 5):
        cached_tokens(scheduler, tokens)
    assert [cached_tokens(scheduler, tokens) for tokens in (recent, old)] == [8, 4]


def test_a_ring_stops_growing():
    scheduler, sequence = make(blocks=3, prefix_caching=False, ring=3), Sequence(range(30))
    scheduler.add(sequence)
    for _ in range(100):
        turn(scheduler)
    assert (len(sequence.blocks["paged"]), scheduler.preemptions) == (3, 0)
    assert sequence.computed > 100


def test_the_least_recently_used_adapter_gives_up_its_slot():
    slots, ids = Slots("adapter", 2), []
    for key in "abacab":
        sequence = Sequence([1], slot_keys={"adapter": key})
        slots.admit(sequence)
        ids.append(sequence.blocks["adapter"][0] + 1)
        slots.release(sequence)
    assert ids == [1, 2, 1, 2, 1, 2]


def test_the_youngest_is_preempted_and_goes_to_the_front_of_the_queue():
    scheduler = make(blocks=4, max_running=2)
    old, young, queued = Sequence([1] * 3), Sequence([2] * 3), Sequence([3])
    for sequence in (old, young, queued):
        scheduler.add(sequence)
    while not scheduler.preemptions:
        turn(scheduler)
    assert scheduler.running == [old]
    assert list(scheduler.waiting) == [young, queued]
