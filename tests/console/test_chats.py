"""Nothing that a user wrote is lost."""

from playwright.sync_api import expect

from tests.console.watched import answered, asking, button, expect_in_view, said, send, set_option


def titles(page):
    return page.locator("#chat-list [data-part=open]")


def test_a_reload_keeps_the_chats_the_draft_and_the_settings(page, script):
    script("ok")
    answered(page, "first")
    button(page, "New chat").click()
    for label, value in (("System prompt", "be brief"), ("Temperature", "0.5")):
        set_option(page, label, value)
    page.get_by_label("Adapter").select_option("pirate")
    answered(page, "second")
    page.get_by_label("Message").fill("half a thought")
    page.reload()
    expect(titles(page)).to_have_text(["second", "first"])
    expect(page.get_by_label("Message")).to_have_value("half a thought")
    body, _ = asking(page, button(page, "Send").click)
    assert said(body) == ["be brief", "second", "ok", "half a thought"]
    assert (body["model"], body["temperature"]) == ("pirate", 0.5)
    titles(page).last.click()
    assert answered(page, "back") == ["first", "ok", "back"]


def test_an_answer_goes_on_behind_another_chat_and_survives_a_reload(page, script, gate):
    script("x and more")
    _, answer = send(page, "first")
    expect(answer.locator(".content")).to_have_text("x")
    button(page, "New chat").click()
    page.get_by_label("Message").fill("later")
    expect(titles(page)).to_have_text(["Draft: later", "first"])
    titles(page).last.click()
    expect(button(page, "Stop")).to_be_visible()
    page.reload()
    expect(page.locator(".user .content")).to_have_text("first")
    expect(answer.locator(".note")).to_have_text("unfinished")


def test_editing_an_earlier_question_keeps_the_old_chat(page, script):
    script("ok")
    for text in ("one", "two", "three"):
        answered(page, text)
    for index, history, listed in ((2, ["one", "ok", "two", "ok"], 1), (1, ["one", "ok"], 2)):
        button(page, "Edit").nth(index).click()
        page.get_by_label("Edited question").fill("new")
        body, answer = asking(page, button(page, "Ask again").click)
        assert said(body) == [*history, "new"]
        expect(answer.locator(".note")).to_contain_text("token")
        expect(titles(page)).to_have_count(listed)
    titles(page).last.click()
    expect(page.locator(".user .content")).to_have_text(["one", "two", "new"])


def test_regenerating_replaces_an_answer_only_with_another(page, watched, script):
    watched.failures_are_expected = True
    script("old")
    answered(page, "hello")
    page.route("**/v1/chat/completions", lambda route: route.fulfill(status=503), times=1)
    _, answer = asking(page, button(page, "Regenerate").click)
    expect_in_view(answer.get_by_role("alert"), "503")
    expect(answer.locator(".content")).to_have_text("old")
    script("new")
    assert said(asking(page, button(page, "Retry").click)[0]) == ["hello"]
    expect(page.locator(".assistant .content")).to_have_text(["new"])


def test_two_tabs_see_each_others_turns_and_deletions(page, script):
    script("ok")
    answered(page, "one")
    other = page.context.new_page()
    other.goto(page.url)
    answered(other, "two")
    expect(page.locator(".assistant .content")).to_have_text(["ok", "ok"])
    assert answered(page, "three") == ["one", "ok", "two", "ok", "three"]
    page.once("dialog", lambda dialog: dialog.accept())
    button(page, "Delete one").click()
    expect(titles(other)).to_have_count(0)
    page.reload()
    expect(page.locator("#connection")).to_have_text("Connected")
    expect(page.locator(".turn, #chat-list li")).to_have_count(0)


def test_a_browser_that_stores_nothing_says_so_and_still_chats(watched, server, script):
    page = watched.page
    page.add_init_script("""
        for (const name of ["localStorage", "indexedDB"]) {
            Object.defineProperty(window, name, { get() { throw new Error("Blocked."); } });
        }
    """)
    script("ok")
    watched.open(server.url)
    expect_in_view(page.locator("#unsaved"), "not saving your work")
    answered(page, "one")
    assert answered(page, "two") == ["one", "ok", "two"]
