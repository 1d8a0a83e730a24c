import re

from playwright.sync_api import expect

from npu_engine.pipelines.decoding.runner import Runner
from tests.console.watched import MARKUP, send
from tests.support.servers import wait_until


def test_an_answer_streams_and_joins_the_history(page, script, gate):
    tokens = script("the quick brown fox, 狐")
    page.get_by_label("Temperature").fill("0.25")
    body, answer = send(page, "hello")
    assert (body["model"], body["temperature"], body["max_tokens"]) == ("tiny", 0.25, None)
    expect(answer.locator(".content")).to_have_text(re.compile("^t(he?)?$"))
    gate.release(1000)
    expect(answer.locator(".content")).to_have_text("the quick brown fox, 狐")
    speed = rf"^first token in [\d.]+ m?s · [\d.]+ tokens/s · {tokens} tokens$"
    expect(answer.locator(".note")).to_have_text(re.compile(speed))

    page.get_by_label("Max tokens").fill("2")
    body, answer = send(page, "and then?")
    said = [message["content"] for message in body["messages"]]
    assert said == ["hello", "the quick brown fox, 狐", "and then?"]
    expect(answer.locator(".note")).to_contain_text("2 tokens · cut at the token limit")

    page.get_by_role("button", name="New chat").click()
    body, _ = send(page, "afresh")
    assert body["messages"] == [{"role": "user", "content": "afresh"}]
    expect(page.locator(".turn")).to_have_count(2)


def test_the_chosen_adapter_answers(page, server):
    page.get_by_label("Temperature").fill("0")
    page.get_by_label("Max tokens").fill("24")
    page.get_by_label("Adapter").select_option("pirate")
    body, answer = send(page, "hello")
    expect(answer.locator(".note")).to_contain_text("first token")

    def reply_of(model):
        options = {"messages": body["messages"], "temperature": 0, "max_tokens": 24}
        return server.sdk.chat.completions.create(model=model, **options).choices[0].message.content

    assert body["model"] == "pirate"
    assert answer.locator(".content").text_content() == reply_of("pirate") != reply_of("tiny")

    page.get_by_label("Model", exact=True).select_option(MARKUP)
    expect(page.get_by_label("Adapter").locator("option")).to_have_text(["None"])


def test_markup_stays_text_and_reasoning_stays_apart(page, script):
    reply = f"{MARKUP}<script>alert(2)</script> **a** &amp; [b](c)"
    script(f"<think>hm {MARKUP}</think>{reply}")
    _, answer = send(page, MARKUP)
    expect(answer.locator(".content")).to_have_text(reply)
    expect(answer.locator(".reasoning")).to_have_text(f"hm {MARKUP}")
    expect(answer.locator(".reasoning")).to_be_visible()
    expect(page.locator(".turn.user .content")).to_have_text(MARKUP)
    expect(page.locator("#live").get_by_role("heading", name=MARKUP)).to_be_visible()
    expect(page.locator("main :is(img, script, a)")).to_have_count(0)


def test_stop_frees_the_request_and_keeps_what_came(page, server, script, gate):
    def aborted():
        return server.metric("request_success_total", finished_reason="abort")

    script("x and much more")
    before = aborted()
    _, answer = send(page, "hello")
    expect(answer.locator(".content")).to_have_text("x")
    page.get_by_role("button", name="Stop").click()
    expect(answer.locator(".note")).to_have_text("stopped")
    wait_until(lambda: aborted() > before)
    body, _ = send(page, "go on")
    assert body["messages"][1] == {"role": "assistant", "content": "x"}


def test_a_refusal_is_shown_and_the_message_is_given_back(page, watched):
    watched.failures_are_expected = True
    page.get_by_label("Model", exact=True).select_option(MARKUP)
    _, answer = send(page, "hello")
    expect(answer.get_by_role("alert")).to_contain_text("chat template")
    expect(page.get_by_label("Message")).to_have_value("hello")
    expect(page.locator("main img")).to_have_count(0)
    body, _ = send(page, "again")
    assert len(body["messages"]) == 1


def test_a_failure_within_a_stream_is_shown(page, script, monkeypatch):
    def fail(*_):
        raise RuntimeError("The device broke.")

    script("x and much more")
    monkeypatch.setattr(Runner, "run_decode", fail)
    _, answer = send(page, "hello")
    expect(answer.get_by_role("alert")).to_contain_text("failed")
    expect(answer.locator(".content")).to_have_text("x")


def test_a_stream_that_just_ends_is_not_taken_for_whole(page):
    cut_off = 'data: {"choices": [{"delta": {"content": "x"}}]}\n\ndata: {"cho'
    page.route("**/v1/chat/completions", lambda route: route.fulfill(body=cut_off))
    _, answer = send(page, "hello")
    expect(answer.get_by_role("alert")).to_contain_text("connection was lost")
