import re

import pytest
from playwright.sync_api import expect

from npu_engine.pipelines.decoding.runner import Runner
from tests.console.watched import (
    MARKUP,
    answered,
    asking,
    button,
    copied_by,
    expect_in_view,
    said,
    send,
    set_option,
)
from tests.support.servers import wait_until


def test_an_answer_streams_and_joins_the_history(page, script, gate):
    tokens = script("the quick brown fox, 狐")
    set_option(page, "Temperature", "0.25")
    body, answer = send(page, "hello")
    assert (body["model"], body["temperature"], body["max_tokens"]) == ("tiny", 0.25, None)
    expect(answer.locator(".content")).to_have_text(re.compile("^t(he?)?$"))
    gate.release(1000)
    expect(answer.locator(".content")).to_have_text("the quick brown fox, 狐")
    speed = rf"^first token in [\d.]+ m?s · [\d.]+ tokens/s · {tokens} tokens$"
    expect(answer.locator(".note")).to_have_text(re.compile(speed))

    set_option(page, "Max tokens", "2")
    body, answer = send(page, "and then?")
    assert said(body) == ["hello", "the quick brown fox, 狐", "and then?"]
    expect(answer.locator(".note")).to_contain_text("2 tokens · cut at Max tokens")

    page.get_by_role("button", name="New chat").click()
    body, _ = send(page, "afresh")
    assert body["messages"] == [{"role": "user", "content": "afresh"}]
    expect(page.locator(".turn")).to_have_count(1)


def test_the_chosen_adapter_answers(page, server):
    set_option(page, "Temperature", "0")
    set_option(page, "Max tokens", "24")
    page.get_by_label("Adapter").select_option("pirate")
    body, answer = send(page, "hello")
    expect(answer.locator(".note")).to_contain_text("first token")

    def reply_of(model):
        options = {"messages": body["messages"], "temperature": 0, "max_tokens": 24}
        return server.sdk.chat.completions.create(model=model, **options).choices[0].message.content

    assert body["model"] == "pirate"
    assert copied_by(page, button(answer, "Copy")) == reply_of("pirate") != reply_of("tiny")

    page.get_by_label("Model", exact=True).select_option(MARKUP)
    expect(page.get_by_label("Adapter")).to_be_hidden()


def test_markdown_is_formatted_and_copied(page, script):
    code = "if a < b:\n    print('&amp;')"
    reply = f"3. **one**\n4. `<b>`\n\n```python\n{code}\n```\n\n| a |\n|--:|\n| 1 |"
    script(reply)
    _, answer = send(page, "hello")
    expect(answer.locator(".note")).to_contain_text("token")
    expect(answer.locator("ol[start='3'] li > :is(strong, code)")).to_have_text(["one", "<b>"])
    expect(answer.locator("td[align=right]")).to_have_text("1")
    expect(answer.locator("figcaption span")).to_have_text("python")
    assert copied_by(page, button(answer, "Copy code")) == code
    assert copied_by(page, button(answer, "Copy")) == reply


def test_copying_works_on_plain_http_from_another_machine(page, script):
    script("copy me")
    answered(page, "hello")
    page.evaluate("""() => {
        window.hidden = navigator.clipboard;
        Object.defineProperty(navigator, "clipboard", { value: undefined });
    }""")
    button(page.locator(".assistant"), "Copy").click()
    assert page.evaluate("hidden.readText()") == "copy me"


def test_nothing_that_a_model_writes_runs_or_loads(page, script):
    html = f"{MARKUP}<script>alert(2)</script> <a href=x>"
    links = "[a](javascript:alert(3)) [b](/health) [c](data:text/html,x) ![d](https://x.test/p)"
    script(f"<think>hm {MARKUP}</think>{html}\n\n{links}")
    _, answer = send(page, MARKUP)
    expect(answer.locator(".content p")).to_have_text([html, "a b c d"])
    expect(answer.locator(".reasoning")).to_have_text(f"hm {MARKUP}")
    expect(answer.locator(".reasoning")).to_be_visible()
    expect(page.locator(".user .content")).to_have_text(MARKUP)
    expect(page.locator(".model h2").nth(1)).to_have_text(MARKUP)
    expect(page.locator("main :is(img, script)")).to_have_count(0)
    link = page.locator("main a[href]")
    expect(link).to_have_attribute("href", "https://x.test/p")
    expect(link).to_have_attribute("rel", "noopener noreferrer")


def test_markdown_that_overflows_the_parser_is_shown_as_it_is(page):
    text = ">" * 20_000
    events = f'data: {{"choices": [{{"delta": {{"content": "{text}x"}}}}]}}\n\ndata: [DONE]\n\n'
    page.route("**/v1/chat/completions", lambda route: route.fulfill(body=events))
    _, answer = send(page, "hello")
    expect(answer.locator(".content")).to_have_text(f"{text}x")


def test_the_system_prompt_is_sent_and_enter_in_a_setting_sends_nothing(page, script):
    script("ok")
    page.get_by_label("Message").fill("not yet")
    page.get_by_text("Settings").click()
    page.get_by_label("System prompt").fill("be brief")
    page.get_by_label("Temperature").fill("9")
    page.get_by_text("Settings").click()
    button(page, "Send").click()
    expect(page.get_by_label("Temperature")).to_be_focused()
    page.get_by_label("Temperature").fill("1")
    page.get_by_label("Temperature").press("Enter")
    expect(page.get_by_label("Message")).to_have_value("not yet")
    expect(page.locator(".turn")).to_have_count(0)
    assert answered(page, "hello") == ["be brief", "hello"]


def test_a_double_click_on_send_gives_one_answer(page, script, gate):
    script("x and more")
    page.get_by_label("Message").fill("hello")
    _, answer = asking(page, lambda: button(page, "Send").dblclick(delay=50))
    gate.release(1000)
    expect(answer.locator(".note")).to_contain_text("first token")
    expect(page.locator(".assistant .content")).to_have_text(["x and more"])


def test_a_question_that_was_stopped_at_once_stays_in_the_history(page):
    page.route("**/v1/chat/completions", lambda route: None)
    _, answer = send(page, "one")
    button(page, "Stop").click()
    expect(answer.locator(".note")).to_have_text("stopped")
    assert said(send(page, "two")[0]) == ["one", "two"]


def test_an_empty_answer_says_so(page, script):
    script("")
    _, answer = send(page, "hello")
    expect_in_view(answer.locator(".note"), "The model gave no answer")
    expect(button(answer, "Regenerate")).to_be_visible()


def test_a_prompt_past_the_context_shows_its_error_and_harms_no_later_one(page, watched, script):
    watched.failures_are_expected = True
    script("ok")
    _, answer = send(page, "a long line\n" * 600)
    expect_in_view(answer.get_by_role("alert"), "tokens")
    expect_in_view(answer.get_by_role("status"), "Shorten the message")
    assert answered(page, "short") == ["short"]
    expect(page.get_by_text("The model does not see this turn.").first).to_be_visible()


def test_a_full_context_has_two_ways_on(page, server, watched, script):
    watched.failures_are_expected = True
    script("ok")
    length = server.engine.model("tiny").max_model_len * 2 // 5
    a, b, c, d = (letter * length for letter in "zqjx")
    answered(page, a)
    answered(page, b)
    _, answer = send(page, c)
    expect_in_view(answer.get_by_role("status"), "has filled the model's context")
    body, answer = asking(page, page.get_by_role("button", name="Forget the older").click)
    assert said(body) == [b, "ok", c]
    expect(answer.locator(".content")).to_have_text("ok")
    expect(page.locator(".turn")).to_have_count(3)
    send(page, d)
    body, _ = asking(page, button(page, "Ask this in a new chat").click)
    assert said(body) == [d]


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ({"status": 502, "body": "<h1>Bad Gateway</h1>"}, "A proxy got no answer"),
        ({"status": 503, "json": {"error": {"message": "It is starting."}}}, "It is starting."),
        ({"body": 'data: {"choices": [{"delta": {"content": "x"}}]}\n\ndata: {"c'}, "was lost"),
    ],
    ids=["502", "503", "cut"],
)
def test_a_failure_is_in_view_and_can_be_retried(page, watched, script, reply, message):
    watched.failures_are_expected = True
    script("ok")
    page.route("**/v1/chat/completions", lambda route: route.fulfill(**reply), times=1)
    failed, answer = send(page, "line\n" * 60)
    expect_in_view(answer.get_by_role("alert"), message)
    assert asking(page, button(answer, "Retry").click)[0] == failed
    expect(page.locator(".assistant .content")).to_have_text(["ok"])
    expect(answer.get_by_role("alert")).to_be_empty()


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


def test_a_failure_within_a_stream_is_shown(page, script, monkeypatch):
    def fail(*_):
        raise RuntimeError("The device broke.")

    script("x and much more")
    monkeypatch.setattr(Runner, "run_decode", fail)
    _, answer = send(page, "hello")
    expect_in_view(answer.get_by_role("alert"), "failed")
    expect(answer.locator(".content")).to_have_text("x")
