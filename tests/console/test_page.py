from playwright.sync_api import expect

from npu_engine import Engine, ModelConfig
from tests.console.watched import send
from tests.support.servers import serve_in_thread


def test_the_key_is_asked_for_and_kept_only_in_the_tab(watched, tiny):
    page, watched.failures_are_expected = watched.page, True
    field = page.get_by_label("API key")
    with Engine(ModelConfig(tiny)) as engine, serve_in_thread(engine, api_key=["secret"]) as server:
        watched.open(server.url)
        expect(field).to_be_focused()
        expect(field).to_have_attribute("type", "password")
        field.fill("wrong")
        field.press("Enter")
        expect(page.get_by_text("The server refused that key.")).to_be_visible()
        field.fill("secret")
        field.press("Enter")
        expect(page.locator("#connection")).to_have_text("Connected")

        page.reload()
        expect(page.get_by_text("This server has no speech model.")).to_be_visible()
        expect(field).to_be_hidden()
        page.get_by_label("Max tokens").fill("3")
        _, answer = send(page, "hello")
        expect(answer.locator(".note")).to_contain_text("first token")
        assert page.context.storage_state() == {"cookies": [], "origins": []}
        assert page.url == watched.url


def test_a_server_with_no_chat_model(speech_server, watched):
    watched.open(speech_server.url)
    page = watched.page
    expect(page.get_by_text("This server has no chat model.")).to_be_visible()
    expect(page.get_by_label("Message")).to_be_hidden()
    expect(page.get_by_label("Speech model")).to_have_value("ctc")
    expect(page.get_by_text("KV blocks")).to_be_hidden()


def test_a_server_that_goes_away_and_comes_back(page, watched, script):
    watched.failures_are_expected = True
    script("back again")
    page.get_by_label("Adapter").select_option("pirate")
    page.context.set_offline(True)
    expect(page.locator("#connection")).to_contain_text("Not connected")
    _, answer = send(page, "hello")
    expect(answer.get_by_role("alert")).to_have_text("The server cannot be reached.")
    page.context.set_offline(False)
    expect(page.locator("#connection")).to_have_text("Connected")
    body, answer = send(page, "hello")
    expect(answer.locator(".content")).to_have_text("back again")
    assert body["model"] == "pirate"


def test_under_a_path_prefix(watched, server, script):
    def strip_prefix(route):
        route.fulfill(response=route.fetch(url=route.request.url.replace("/prefix/", "/")))

    script("through a proxy")
    page = watched.page
    page.route("**/prefix/**", strip_prefix)
    watched.open(f"{server.url}/prefix")
    expect(page.locator("#connection")).to_have_text("Connected")
    _, answer = send(page, "hello")
    expect(answer.locator(".content")).to_have_text("through a proxy")
    watched.failures_are_expected = True  # With the proxy gone, a last poll may be a 404.
    page.unroute_all(behavior="ignoreErrors")


def test_nothing_spills_sideways_at_any_width(page, script):
    script("w" * 200)
    _, answer = send(page, "w" * 200)
    expect(answer.locator(".note")).to_contain_text("first token")
    for width in (320, 800, 1400):
        page.set_viewport_size({"width": width, "height": 700})
        spilling = page.locator("html, .panel, #conversation, #models").evaluate_all(
            "all => all.filter(each => each.scrollWidth > each.clientWidth).map(each => each.id)"
        )
        assert spilling == [], width
