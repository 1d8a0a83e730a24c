import pytest
from hypothesis import given
from hypothesis import strategies as st

from npu_engine.pipelines.transcribe.stable_text import StableText


def added(*passes, final):
    text = StableText()
    return [*map(text.propose, passes), text.settle(final, more_follows=False)]


def test_words_are_given_once_two_passes_agree_and_neither_ends_with_them():
    passes = [" Put the green app.", " Put the green app apples in", " Put the green apples in the"]
    assert added(*passes, final=" Put the green apples in the basket.") == [
        *("", " Put the green", "", " apples in the basket.")
    ]


@pytest.mark.parametrize(
    ("given_text", "final", "rest"),
    [
        (" Ask not", " Ask not, what can you do?", ", what can you do?"),
        (" In the 15th century", " In the fifteenth century, they", ", they"),
        (" Um so the plan", " The plan is good.", " is good."),
        (" The new plan", " Well, the new plan is good.", " is good."),
        (" The wood", " The woodcutters came.", "cutters came."),
        (" The train leads", " The train leaves at six.", " at six."),
        (" The plan", " So, as I said, the plan is good.", " is good."),
        (" It costs twenty five dollars and", " It costs $25 and we pay.", " we pay."),
        (" In 1455 the", " In fourteen fifty-five the book came.", " book came."),
        # With nothing like them, words are repeated rather than lost.
        (" The cat", " The dog sat down.", " dog sat down."),
        (" Call five five one two", " Call 55-12 and ask for Anna.", " 55-12 and ask for Anna."),
        (" Buenos días mi casa", " The morning train leaves.", " The morning train leaves."),
        (" No no no", " No no no no no.", " no no."),
        (" It costs 3.50", " It costs 3.50 now.", " now."),
        (" One two three", " One two.", "."),
        (" Hello there", "", ""),
        ("今日は天気が", "今日は、天気がいいです。", "いいです。"),
        (" मैं घर", " मैं घर जा रहा हूँ", " जा रहा हूँ"),
        (" İyi günler", " İyi günler, dostum", ", dostum"),
    ],
)
def test_the_final_pass_adds_only_what_follows_however_it_spells_the_rest(given_text, final, rest):
    partial = f"{given_text} 末"
    assert added(partial, partial, final=final) == ["", given_text, rest]


def test_words_given_past_a_cut_are_not_given_again():
    text, partial = StableText(), " One two three, four five six"
    assert [text.propose(partial), text.propose(partial)] == ["", " One two three, four five"]
    assert text.settle(" One two tree.", more_follows=True) == ""
    assert text.settle(" Four, five, six.", more_follows=False) == ", six."


def test_words_that_no_final_pass_has_take_nothing_from_later_ones():
    text, partial = StableText(), " Thanks for watching, and see you all in the next one"
    assert text.propose(partial) + text.propose(partial)
    assert text.settle("", more_follows=True) == ""
    assert text.settle(" The train.", more_follows=True) == " The train."


@given(st.lists(st.text("ab', .é語", min_size=1, max_size=5), max_size=20), st.data())
def test_passes_that_only_grow_give_exactly_the_final_text(words, data):
    final = " ".join(words)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(final)), max_size=6)))
    assert "".join(added(*(final[:cut] for cut in cuts), final=final)) == final
