import re
from concurrent.futures import ThreadPoolExecutor

from playwright.sync_api import expect

from tests.console.watched import button, send, show
from tests.support.servers import wait_until


def test_the_queue_the_batch_and_the_blocks(page, server, script, gate):
    card = page.locator(".model").filter(has=page.get_by_role("heading", name="tiny"))
    running, waiting = card.locator("[data-part=running]"), card.locator("[data-part=waiting]")
    script("a reply of more than a few tokens")
    page.get_by_label("Adapter").select_option("pirate")
    _, answer = send(page, "z" * 70)  # With the template, three blocks.
    expect(answer.locator(".content")).to_have_text("a")
    show(page, "Models")
    with ThreadPoolExecutor() as pool:
        second = pool.submit(server.http.post, "/v1/completions", json={"prompt": "hello"})
        expect(waiting).to_have_text("1")
        expect(running).to_have_text("1")
        cells = ["decode", "pirate", re.compile(r"^[78]\d$"), "1", "3"]
        expect(card.get_by_role("cell")).to_have_text(cells)
        expect(card.locator(".legend .held")).to_have_text("3 held")
        expect(card.locator(".blocks .held")).to_have_count(3)
        expect(card.locator(".blocks > *")).to_have_count(40)
        gate.release(1000)
        assert second.result().status_code == 200
    expect(card.locator(".legend .held")).to_have_text("0 held")
    expect(card.locator(".blocks .cached")).not_to_have_count(0)
    expect(running).to_have_text("0")
    expect(card.get_by_role("table")).to_be_hidden()


def test_a_large_pool_is_drawn_in_few_cells(watched, server):
    stats = server.http.get("/stats").json()
    stats["models"][0]["kv_blocks"] = {"total": 250_000, "held": 1, "cached": 1}
    watched.page.route("**/stats", lambda route: route.fulfill(json=stats))
    watched.open(server.url, "models")
    card = watched.page.locator(".model").first
    expect(card.locator(".legend .free")).to_have_text("249,998 free")
    drawn = [card.locator(f".blocks .{kind}").count() for kind in ("held", "cached", "free")]
    assert drawn == [1, 1, 126]


def test_a_hidden_page_does_not_poll_and_polls_never_overlap(watched, server):
    page = watched.page
    page.clock.install(time=0)
    page.clock.pause_at(3600)
    page.add_init_script("""
        Object.assign(window, { polls: 0, looks: 0, isHidden: true });
        window.fetch = () => new Promise(() => polls++);  // It is never answered.
        Object.defineProperty(document, "hidden", { get: () => ++looks && isHidden });
    """)
    watched.open(server.url)
    wait_until(lambda: page.evaluate("looks"))
    page.clock.run_for(3000)
    assert page.evaluate("polls") == 0
    page.evaluate("isHidden = false")
    page.clock.run_for(3000)
    assert page.evaluate("polls") == 1


def test_a_model_that_is_not_loaded_is_shown_and_answers(page, server, script, loads):
    card = page.locator(".model").filter(has=page.get_by_role("heading", name="tiny"))
    script("back")
    show(page, "Models")
    mebibytes = -(-server.engine.status("tiny").memory_bytes // 2**20)
    expect(card.locator("[data-part=memory]")).to_have_text(f"{mebibytes} MiB")
    button(card, "Unload").click()
    expect(card).to_contain_text("Not loaded")
    expect(page.locator("#memory")).to_contain_text("5 of 6 models loaded")
    loads.gate.clear()
    page.go_back()
    _, answer = send(page, "hello")
    show(page, "Models")
    expect(card).to_contain_text("Loading")
    expect(card.locator("[data-part=waiting]")).to_have_text("1")
    loads.gate.set()
    expect(answer.locator(".content")).to_have_text("back")
    expect(card.locator("[data-part=state]")).to_have_text("Loaded.")
