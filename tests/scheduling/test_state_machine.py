"""Drives the scheduler through arrivals, aborts, adapters and drafts on a tiny pool.

A model of the cache records, for each slot, the whole prefix that its KV was computed from. Every
read must find the reader's own prefix, which no wrongly shared or overwritten block can satisfy.
"""

from collections import Counter

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from npu_engine.scheduling.cache_groups import PagedCache
from npu_engine.scheduling.scheduler import Prefill, Scheduler
from npu_engine.scheduling.sequence import Sequence
from npu_engine.scheduling.slots import Slots

BLOCK, BLOCKS = 2, 7
CAPACITY = BLOCK * BLOCKS


class SchedulerMachine(RuleBasedStateMachine):
    @initialize(max_running=st.integers(1, 5), chunk=st.integers(1, 5))
    def start(self, max_running, chunk):
        self.cache = PagedCache(BLOCKS, BLOCK)
        self.scheduler = Scheduler([self.cache, Slots("adapter", 2)], max_running, chunk)
        self.max_running, self.chunk = max_running, chunk
        self.final_length = {}  # Of each unfinished sequence, oldest first.
        self.slots = {}
        self.turns_without_progress = 0

    @rule(
        prompt=st.lists(st.integers(0, 1), min_size=1, max_size=CAPACITY - 1),
        new_tokens=st.integers(1, CAPACITY),
        key=st.sampled_from([None, None, "a", "b", "c"]),
        priority=st.sampled_from([0, 0, 0, -1, 1]),
    )
    def arrive(self, prompt, new_tokens, key, priority):
        sequence = Sequence(prompt, slot_keys={"adapter": key} if key else {})
        sequence.priority = priority
        self.final_length[sequence] = min(len(prompt) + new_tokens, CAPACITY)
        self.scheduler.add(sequence)

    @precondition(lambda self: self.final_length)
    @rule(data=st.data())
    def abort(self, data):
        self.finish(data.draw(st.sampled_from(list(self.final_length))))

    @rule(turns=st.integers(1, 6), token=st.integers(0, 1), draft=st.integers(0, 3))
    def run(self, turns, token, draft):
        for _ in range(turns):
            self.turn(token, draft)

    def turn(self, token=0, draft=0):
        running = set(self.scheduler.running)
        work = self.scheduler.schedule()
        assert (work is None) == (not self.final_length)
        if work is None:
            return
        is_prefill = isinstance(work, Prefill)
        batch = [work.sequence] if is_prefill else work.sequences
        # The best is never preempted and never waits two turns, so every request gets its time.
        best = self.ranked(running | {*self.scheduler.running})[0]
        assert self.scheduler.running[0] is best
        self.turns_without_progress = 0 if best in batch else self.turns_without_progress + 1
        assert self.turns_without_progress <= 1

        for sequence in batch:
            end = work.end if is_prefill else len(sequence.tokens)
            assert 0 < end - sequence.computed <= (self.chunk if is_prefill else 1)
            written = sequence.tokens[:end]
            if not is_prefill and self.scheduler.make_room(sequence, end + draft):
                written = written + ["rejected draft"] * draft
            for position in range(sequence.computed, len(written)):
                slot = self.slot(sequence, position)
                assert self.cache.pool.holders(slot[0]) == 1
                self.slots[slot] = (sequence.cache_keys, written[: position + 1])
        for sequence in batch:
            self.scheduler.advance(sequence, work.end - work.start if is_prefill else 1)
            self.check_reads(sequence)
            if sequence.computed == len(sequence.tokens):
                sequence.tokens.append(token)
                if len(sequence.tokens) == self.final_length[sequence]:
                    self.finish(sequence)

    def ranked(self, sequences):
        arrived = [each for each in self.final_length if each in sequences]
        return sorted(arrived, key=lambda each: each.priority)

    def finish(self, sequence):
        self.scheduler.remove(sequence)
        del self.final_length[sequence]
        self.turns_without_progress = 0

    def slot(self, sequence, position):
        return sequence.blocks["paged"][position // BLOCK], position % BLOCK

    def check_reads(self, sequence):
        for position in range(sequence.computed):
            own = (sequence.cache_keys, sequence.tokens[: position + 1])
            assert self.slots[self.slot(sequence, position)] == own

    @invariant()
    def every_block_is_accounted_for(self):
        scheduler, pool = self.scheduler, self.cache.pool
        held = Counter(block for each in scheduler.running for block in each.blocks["paged"])
        assert [pool.holders(block) for block in range(BLOCKS)] == [held[b] for b in range(BLOCKS)]
        assert pool.free == BLOCKS - len(held)
        assert not any(sequence.blocks for sequence in scheduler.waiting)

    @invariant()
    def each_running_adapter_has_a_slot_of_its_own(self):
        pairs = {
            (each.slot_keys.get("adapter"), each.blocks.get("adapter", [-1])[0] + 1)
            for each in self.scheduler.running
        }
        keys, ids = {key for key, _ in pairs}, {id_ for _, id_ in pairs}
        assert len(pairs) == len(keys) == len(ids)
        assert all(id_ in ((1, 2) if key else (0,)) for key, id_ in pairs)

    @invariant()
    def priority_and_then_arrival_give_the_order(self):
        running, waiting = self.scheduler.running, self.scheduler.waiting
        assert (running, waiting) == (self.ranked(running), self.ranked(waiting))
        by_priority = sorted([*running, *waiting], key=lambda each: each.priority)
        assert by_priority == self.ranked(self.final_length)
        assert len(self.scheduler.running) <= self.max_running

    def teardown(self):
        if not hasattr(self, "scheduler"):
            return
        for _ in range(2 * CAPACITY * len(self.final_length)):
            self.turn()
        assert not self.final_length
        assert sorted(self.cache.pool.allocate() for _ in range(BLOCKS)) == list(range(BLOCKS))


TestScheduler = SchedulerMachine.TestCase
TestScheduler.settings = settings(max_examples=300, stateful_step_count=40)
