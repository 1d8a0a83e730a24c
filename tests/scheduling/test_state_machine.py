"""Drives the scheduler through arrivals, aborts, restarts, adapters, drafts and beams.

A model of its tiny cache records, for each slot, the whole prefix that its KV was computed from.
Every read must find the reader's own prefix, which no wrongly shared or overwritten block can.
"""

from collections import Counter
from random import Random

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from npu_engine.scheduling.beam_limits import BeamLimits
from npu_engine.scheduling.big_blocks import BigBlockCache
from npu_engine.scheduling.cache_groups import PagedCache
from npu_engine.scheduling.scheduler import Scheduler
from npu_engine.scheduling.sequence import Sequence
from npu_engine.scheduling.slots import Slots
from npu_engine.scheduling.windows import StateCache, WindowCache

LONGEST = 14
LOOKBACK, SNAPSHOT, MOST_DRAFTED = 3, 4, 3


def copier(slots):
    def copy(source, target, tokens):
        slots.update({(target, n): slots[source, n] for n in range(tokens)})

    return copy


class SchedulerMachine(RuleBasedStateMachine):
    @initialize(
        max_running=st.integers(1, 5),
        chunk=st.integers(1, 5),
        on_host=st.booleans(),
        pool=st.sampled_from([1, 1, 2, 5]),
        forgets=st.booleans(),
    )
    def start(self, max_running, chunk, on_host, pool, forgets):
        self.block, self.chunk, self.on_host = 2 if on_host else 2 * chunk, chunk, on_host
        self.slots, self.window_slots, self.states = {}, {}, {}
        self.forgets = forgets and on_host
        groups = self.cache_groups(pool)
        self.cache, _, self.window, self.recurrence = [*groups, None, None][:4]
        self.scheduler = Scheduler(groups, max_running, chunk, on_host)
        self.limits = BeamLimits(max_running, LONGEST, self.cache_groups(pool))
        self.max_running = max_running
        self.final_length = {}  # Of each unfinished sequence.
        self.best, self.steps_waited = None, 0

    def cache_groups(self, pool):
        blocks, copy = pool * -(-LONGEST // self.block), copier(self.slots)
        paged = (
            PagedCache(blocks, self.block, copy)
            if self.on_host
            else BigBlockCache(blocks, self.block, self.chunk, copy)
        )
        if not self.forgets:
            return [paged, Slots("adapter", 2)]
        step = max(self.chunk, 1 + MOST_DRAFTED)
        self.ring, ring = -(-(LOOKBACK + step) // 2) + 1, -(-step // SNAPSHOT) + 1
        copy = copier(self.window_slots)
        return [
            paged,
            Slots("adapter", 2),
            WindowCache(pool * self.ring, 2, copy, ring=self.ring, lookback=LOOKBACK),
            StateCache(pool * ring, SNAPSHOT, self.copy_state, ring=ring),
        ]

    def copy_state(self, source, target, _):
        self.states[target] = self.states.get(source)

    @rule(
        prompt=st.lists(st.integers(0, 1), min_size=1, max_size=LONGEST - 1),
        new_tokens=st.integers(1, LONGEST),
        key=st.sampled_from([None, None, "a", "b", "c"]),
        priority=st.sampled_from([0, 0, 0, -1, 1]),
        choices=st.sampled_from([1, 1, 2, 6]),
        width=st.sampled_from([1, 1, 2, 3]),
    )
    def arrive(self, prompt, new_tokens, key, priority, choices, width):
        owner, length = object(), min(len(prompt) + new_tokens, LONGEST)
        if width > self.max_running or self.limits.longest(width, 1) < length:
            width = 1
        for _ in range(choices):
            sequence = Sequence(prompt, slot_keys={"adapter": key} if key else {})
            sequence.priority, sequence.owner = priority, owner
            sequence.width, self.final_length[sequence] = width, length
            self.scheduler.add(sequence)

    @precondition(lambda self: self.final_length)
    @rule(data=st.data())
    def abort(self, data):
        self.finish(data.draw(st.sampled_from(list(self.final_length))))

    @precondition(lambda self: self.scheduler.running)
    @rule(data=st.data(), token=st.integers(0, 1))
    def restart(self, data, token):
        self.scheduler.restart(data.draw(st.sampled_from(self.scheduler.running)), [token])
        self.best = None

    @rule(
        steps=st.integers(1, 6),
        token=st.integers(0, 1),
        draft=st.lists(st.integers(0, 1), max_size=MOST_DRAFTED),
        seed=st.integers(0, 99),
    )
    def run(self, steps, token, draft, seed):
        for step in range(steps):
            self.step(token, draft, seed + step)

    def step(self, token=0, draft=(), seed=0):
        scheduler, before = self.scheduler, list(self.scheduler.running)
        spans = scheduler.schedule()
        assert bool(spans) == bool(self.final_length)
        if not spans:
            return
        self.check_shape(spans)
        self.check_progress(before, [span.sequence.leader for span in spans])
        rows = {}  # The tokens up to each position that is computed.
        for sequence, start, end in spans:
            may_draft = sequence.is_decoding and sequence.width == 1
            has_room = may_draft and scheduler.reserve(sequence, end + len(draft))
            written = [*sequence.tokens[:end], *(draft if has_room else ())]
            rows |= {(sequence, at): written[: at + 1] for at in range(start, len(written))}
        for (sequence, position), tokens in rows.items():
            slot = self.slot(sequence, position)
            assert self.cache.pool.holders(slot[0]) == 1
            self.slots[slot] = (sequence.cache_keys, tokens)
        if self.forgets:
            self.run_what_forgets(rows)
        for sequence, start, end in spans:
            scheduler.advance(sequence, end - start)
            for position in range(end):
                own = (sequence.cache_keys, sequence.tokens[: position + 1])
                assert self.slots[self.slot(sequence, position)] == own
            if sequence.width > 1:
                if sequence is sequence.leader.rows[-1] and end == len(sequence.tokens):
                    self.branch(sequence.leader, Random(seed))
                continue
            while sequence.num_computed == len(sequence.tokens):
                sequence.tokens.append(token)
                if len(sequence.tokens) == self.final_length[sequence]:
                    self.finish(sequence)
                elif rows.get((sequence, sequence.num_computed)) == sequence.tokens:
                    scheduler.advance(sequence, 1)  # The draft was right.

    def branch(self, sequence, random):
        parents = sequence.rows
        if len(parents[0].tokens) + 1 == self.final_length[sequence]:
            return self.finish(sequence)
        offered = [(row, token) for row in range(len(parents)) for token in range(3)]
        steps = random.sample(offered, random.choice([1, sequence.width, sequence.width]))
        tables = [each.block_tables for each in parents]
        tables = [{name: blocks.copy() for name, blocks in each.items()} for each in tables]
        self.scheduler.branch(sequence, steps)
        assert [(beam.tokens, beam.block_tables) for beam in sequence.beams] == [
            ([*parents[row].tokens, token], tables[row]) for row, token in steps
        ]
        return None

    def run_what_forgets(self, rows):
        def place(sequence, position):
            return sequence.block_tables["window"][position // 2 % self.ring], position % 2

        for (sequence, position), tokens in rows.items():
            assert self.window.pool.holders(place(sequence, position)[0]) == 1
            self.window_slots[place(sequence, position)] = (sequence.cache_keys, tokens)
        routes = self.recurrence.route(rows)
        for ((sequence, position), tokens), (source, target) in zip(
            rows.items(), routes, strict=True
        ):
            for seen in range(max(position - LOOKBACK, 0), position):
                own = (sequence.cache_keys, tokens[: seen + 1])
                assert self.window_slots[place(sequence, seen)] == own
            assert position == 0 or self.states[source] == (sequence.cache_keys, tokens[:-1])
            self.states[target] = (sequence.cache_keys, tokens)

    def check_shape(self, spans):
        assert len({span.sequence for span in spans}) == len(spans)
        assert all(s.num_computed == start < end <= len(s.tokens) for s, start, end in spans)
        chunks = [span for span in spans if not span.sequence.is_decoding]
        decoded = {span.sequence for span in spans if span not in chunks}
        assert sum(end - start for _, start, end in chunks) <= self.chunk
        if self.on_host or not chunks:
            assert decoded == {row for row in self.running_rows() if row.is_decoding}
        else:
            assert (len(spans), chunks[0].start % self.chunk) == (1, 0)

    def check_progress(self, before, batch):
        """The oldest of the best priority is not preempted, and never waits long for a turn."""
        best_priority = min(each.priority for each in self.final_length)
        oldest = next((each for each in before if each.priority == best_priority), None)
        assert oldest is None or oldest in self.scheduler.running
        best = min(self.scheduler.running, key=lambda each: each.priority)
        has_waited = best not in batch
        self.steps_waited = has_waited + (
            self.steps_waited if has_waited and best is self.best else 0
        )
        self.best = best
        assert self.steps_waited <= (1 if self.on_host else 3)
        assert best.priority == best_priority  # Nothing worse keeps it out.

    def finish(self, sequence):
        self.scheduler.remove(sequence)
        del self.final_length[sequence]

    def running_rows(self):
        return [row for sequence in self.scheduler.running for row in sequence.rows]

    def slot(self, sequence, position):
        return sequence.block_tables["paged"][position // self.block], position % self.block

    @invariant()
    def every_sequence_and_block_is_accounted_for(self):
        running, waiting, pool = self.scheduler.running, self.scheduler.waiting, self.cache.pool
        assert Counter([*running, *waiting]) == Counter(self.final_length.keys())
        assert sum(each.width for each in running) <= self.max_running
        held = Counter(
            block for each in self.running_rows() for block in each.block_tables["paged"]
        )
        assert all(pool.holders(block) == held[block] for block in range(pool.size))
        assert pool.free == pool.size - len(held)
        assert not any(sequence.block_tables or sequence.beams for sequence in waiting)

    @invariant()
    def each_running_adapter_has_a_slot_of_its_own(self):
        pairs = {
            (each.slot_keys.get("adapter"), each.block_tables.get("adapter", [-1])[0] + 1)
            for each in self.running_rows()
        }
        keys, ids = {key for key, _ in pairs}, {id_ for _, id_ in pairs}
        assert len(pairs) == len(keys) == len(ids)
        assert all(id_ in ((1, 2) if key else (0,)) for key, id_ in pairs)

    def teardown(self):
        if not hasattr(self, "scheduler"):
            return
        for _ in range(2 * LONGEST * len(self.final_length)):
            self.step()
        assert not self.final_length
        for group in [self.cache, self.window, self.recurrence] if self.forgets else [self.cache]:
            pool = group.pool
            assert sorted(pool.allocate() for _ in range(pool.size)) == list(range(pool.size))


TestScheduler = SchedulerMachine.TestCase
TestScheduler.settings = settings(max_examples=300, stateful_step_count=40)
