import pytest

from npu_engine.scheduling.big_blocks import BigBlockCache
from npu_engine.scheduling.cache_groups import PagedCache
from npu_engine.scheduling.scheduler import Scheduler
from npu_engine.scheduling.sequence import Sequence
from npu_engine.scheduling.slots import Slots
from npu_engine.scheduling.windows import StateCache, WindowCache

on_both_devices = pytest.mark.parametrize("mixed", [True, False], ids=["host", "npu"])


def make(blocks=1000, max_running=8, mixed=True, slots=2, **options):
    caches = [PagedCache(blocks, block_size=4, copy=print, **options), Slots("adapter", slots)]
    return Scheduler(caches, max_running, chunk_size=8, mixed_batches=mixed)


def add(scheduler, tokens, owner=None, priority=0, **options):
    sequence = Sequence(tokens, **options)
    sequence.owner, sequence.priority = owner or sequence.owner, priority
    scheduler.add(sequence)
    return sequence


def step(scheduler):
    """Run one step, and say which tokens it computed."""
    spans = scheduler.schedule()
    for sequence, start, end in spans:
        scheduler.advance(sequence, end - start)
        if end == len(sequence.tokens):
            sequence.tokens.append(0)
    return " ".join(f"{start}-{end}" for _, start, end in spans)


def steps_to_first_token(scheduler, sequence):
    length = len(sequence.tokens)
    return next(n for n in range(1, 1000) if step(scheduler) and len(sequence.tokens) > length)


def cached_tokens(scheduler, tokens, keys=()):
    sequence = add(scheduler, tokens, cache_keys=keys)
    steps_to_first_token(scheduler, sequence)
    scheduler.remove(sequence)
    return sequence.num_cached


def test_on_the_host_prompts_and_decoding_rows_share_a_step():
    scheduler = make()
    for tokens in ([1] * 20, [2] * 2, [3] * 3):
        add(scheduler, tokens)
    steps = [step(scheduler) for _ in range(5)]
    assert steps == [
        "0-2 0-3 0-3",
        "2-3 3-4 3-11",
        "3-4 4-5 11-19",
        "4-5 5-6 19-20",
        "20-21 5-6 6-7",
    ]


def test_on_an_npu_one_chunk_alternates_with_a_decode_step():
    scheduler = make(mixed=False)
    add(scheduler, [1, 2])
    add(scheduler, range(20))
    steps = [step(scheduler) for _ in range(8)]
    assert steps == ["0-2", "2-3", "0-8", "3-4", "8-16", "4-5", "16-20", "5-6 20-21"]


@on_both_devices
@pytest.mark.parametrize("delay", range(2, 6))
def test_a_short_prompt_passes_a_long_one(mixed, delay):
    scheduler = make(mixed=mixed)
    add(scheduler, [1])
    add(scheduler, range(400))
    for _ in range(delay):
        step(scheduler)
    assert steps_to_first_token(scheduler, add(scheduler, [7] * 5)) <= (1 if mixed else 3)


@on_both_devices
def test_a_flow_of_short_prompts_leaves_a_long_one_every_other_chunk(mixed):
    scheduler = make(mixed=mixed, prefix_caching=False)
    long = add(scheduler, range(400))
    for _ in range(2 * 400 // 8):
        while len(scheduler.waiting) < 4:
            add(scheduler, [1] * 7)
        step(scheduler)
        for sequence in [each for each in scheduler.running if each.is_decoding]:
            scheduler.remove(sequence)
    assert len(long.tokens) == 401


def test_a_chunk_never_cuts_a_bidirectional_range():
    scheduler = make()
    add(scheduler, range(12)).bidirectional_ranges = [range(2, 10)]
    add(scheduler, [9] * 3)
    assert [step(scheduler) for _ in range(3)] == ["0-3 0-2", "3-4 2-10", "4-5 10-12"]


def test_only_whole_blocks_of_an_equal_prefix_are_reused():
    scheduler, text = make(), list(range(12))
    assert cached_tokens(scheduler, text) == 0
    assert cached_tokens(scheduler, [*text, 99]) == 12
    assert cached_tokens(scheduler, text) == 8  # The last token has to run.
    assert cached_tokens(scheduler, [*text[:7], 99, 99]) == 4
    assert cached_tokens(scheduler, text[4:]) == 0
    assert cached_tokens(scheduler, text, keys=("adapter",)) == 0


@pytest.mark.parametrize(
    ("cache", "mixed"),
    [(lambda: PagedCache(99, 4, print), True), (lambda: BigBlockCache(99, 16, 8, print), False)],
)
def test_prompts_that_arrive_together_compute_their_shared_prefix_once(cache, mixed):
    scheduler = Scheduler([cache()], 8, chunk_size=8, mixed_batches=mixed)
    sharing = [add(scheduler, [*range(24), 50 + n]) for n in range(3)]
    other = add(scheduler, [7])
    assert steps_to_first_token(scheduler, other) == 1  # Those that wait hold nobody up.
    for _ in range(20):
        step(scheduler)
    assert [each.num_cached for each in sharing] == [0, 24, 24]


def test_cache_groups_agree_on_the_prefix_that_all_can_supply():
    window, states = WindowCache(99, 4, print, ring=4, lookback=3), StateCache(99, 8, print, ring=2)
    scheduler = Scheduler(
        [PagedCache(99, 4, print), window, states], 8, chunk_size=8, mixed_batches=True
    )
    sequence = add(scheduler, range(30))
    steps_to_first_token(scheduler, sequence)
    scheduler.remove(sequence)
    assert [cached_tokens(scheduler, range(length)) for length in (30, 23, 8)] == [24, 16, 0]
    # The window now lacks the block before 24, and a state exists only at 16.
    del window.pool._block_of[sequence.block_hashes[4][5]]
    assert cached_tokens(scheduler, range(30)) == 16


def test_eviction_takes_the_tail_of_the_least_recently_used():
    scheduler = make(blocks=5)
    old, recent = [1] * 9, [2] * 9
    for tokens in (old, recent, [3] * 5):
        cached_tokens(scheduler, tokens)
    assert [cached_tokens(scheduler, tokens) for tokens in (recent, old)] == [8, 4]


def test_a_ring_stops_growing():
    scheduler = Scheduler([WindowCache(3, 4, print, ring=3, lookback=1)], 8, 8, mixed_batches=True)
    sequence = add(scheduler, range(30))
    for _ in range(100):
        step(scheduler)
    assert (len(sequence.block_tables["window"]), scheduler.preemptions) == (3, 0)
    assert sequence.num_computed > 100


def test_the_least_recently_used_adapter_gives_up_its_slot():
    slots, ids = Slots("adapter", 2), []
    for key in "abacab":
        sequence = Sequence([1], slot_keys={"adapter": key})
        slots.admit(sequence, 0)
        ids.append(sequence.block_tables["adapter"][0] + 1)
        slots.release(sequence)
    assert ids == [1, 2, 1, 2, 1, 2]


def test_the_youngest_is_preempted_and_goes_to_the_front_of_the_queue():
    scheduler = make(blocks=4, max_running=2)
    old, young, queued = (add(scheduler, tokens) for tokens in ([1] * 3, [2] * 3, [3]))
    while not scheduler.preemptions:
        step(scheduler)
    assert (scheduler.running, scheduler.waiting) == ([old], [young, queued])


@pytest.mark.parametrize("full", [{"max_running": 2}, {"blocks": 4}, {"slots": 2}])
def test_a_better_priority_takes_the_place_of_a_worse_one(full):
    scheduler = make(**{"slots": 3} | full)
    first, second = (add(scheduler, [1], slot_keys={"adapter": key}) for key in "ab")
    step(scheduler)
    equal = add(scheduler, [2] * 5, slot_keys={"adapter": "d"})
    step(scheduler)
    assert scheduler.running == [first, second]
    better = add(scheduler, [3] * 5, priority=-1, slot_keys={"adapter": "c"})
    assert steps_to_first_token(scheduler, better) == 1
    assert (scheduler.running, scheduler.waiting) == ([first, better], [second, equal])


def test_one_requests_choices_share_the_batch_with_other_requests():
    scheduler = make()
    for owner, choices, expected in [
        ("a", 128, "aaaaaaaa"),
        ("b", 1, "aaaaaaab"),
        ("c", 128, "aaaabccc"),
    ]:
        for _ in range(choices):
            add(scheduler, [1], owner)
        step(scheduler)
        assert "".join(each.owner for each in scheduler.running) == expected


def test_a_client_with_little_running_is_admitted_first():
    scheduler = make(max_running=4)
    for client in "aaaaaaaabbb":
        sequence = Sequence([1])
        sequence.client = client
        scheduler.add(sequence)
    step(scheduler)
    assert "".join(each.client for each in scheduler.running) == "abab"


def test_requests_that_cannot_run_together_take_turns_with_a_full_batch():
    scheduler, batches = make(slots=1), []
    for owner in "ab" * 16:
        add(scheduler, [1], owner, slot_keys={"adapter": owner})
    while step(scheduler):
        batches.append("".join(each.owner for each in scheduler.running))
        for sequence in list(scheduler.running):
            scheduler.remove(sequence)
    assert batches == ["a" * 8, "b" * 8] * 2


def test_a_restart_keeps_its_place_and_its_slot():
    scheduler = make(max_running=1, slots=1)
    sequence, _ = (add(scheduler, [1], slot_keys={"adapter": key}) for key in "ab")
    step(scheduler)
    scheduler.restart(sequence, [4, 5, 6])
    assert (step(scheduler), scheduler.running) == ("0-3", [sequence])


def test_nobody_is_preempted_unless_that_makes_the_room():
    scheduler = make(slots=1)
    holder = add(scheduler, [1], priority=1, slot_keys={"adapter": "a"})
    plain = add(scheduler, [2], priority=2)
    step(scheduler)
    add(scheduler, [3], priority=1, slot_keys={"adapter": "b"})
    step(scheduler)
    assert scheduler.running == [holder, plain]
    better = add(scheduler, [4], priority=0, slot_keys={"adapter": "c"})
    step(scheduler)
    assert (scheduler.running, scheduler.preemptions) == ([plain, better], 1)


@on_both_devices
def test_a_prompt_that_waits_for_its_encoder_leaves_the_rows_to_others(mixed):
    scheduler = make(mixed=mixed)
    waiting, text = add(scheduler, [1] * 8), add(scheduler, [2] * 20)
    spans = scheduler.schedule(is_ready=lambda span: span.sequence is text)
    assert spans == [(waiting, 0, 8), (text, 0, 8)]


def test_a_block_whose_hashes_have_all_moved_is_blank():
    pool = PagedCache(2, 4, print).pool
    first, second = pool.allocate(), pool.allocate()
    pool.publish(first, b"hash")
    pool.release([first])
    pool.publish(second, b"hash")
    assert (pool.cached, pool.allocate(), pool.find(b"hash")) == (0, first, second)
