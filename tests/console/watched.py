"""A page whose requests and errors are recorded, and what a user does on it."""

from playwright.sync_api import expect

from tests.support.servers import wait_until

MARKUP = "<img src=x onerror=alert(1)>"


class Watched:
    def __init__(self, page):
        self.page = page
        self.url = None
        self.errors = []
        self.outside_requests = []
        self.failures_are_expected = False  # Chromium logs each request that fails.
        page.on("request", self._requested)
        page.on("console", self._logged)
        page.on("pageerror", self.errors.append)

    def open(self, url, pane=""):
        self.url = f"{url}/"
        self.page.goto(self.url + (pane and f"#/{pane}"))

    def _requested(self, request):
        if not request.url.startswith((self.url, "blob:", "data:")):
            self.outside_requests.append(request.url)

    def _logged(self, message):
        is_excused = self.failures_are_expected and "Failed to load resource" in message.text
        if message.type in ("error", "warning") and not is_excused:
            self.errors.append(message.text)


def asking(page, act):
    """Gives the body of the request that `act` makes, and the element that holds its answer."""
    with page.expect_request("**/v1/chat/completions") as sent:
        act()
    return sent.value.post_data_json, page.locator(".assistant").last


def send(page, text):
    expect(page.get_by_role("button", name="Send", exact=True)).to_be_enabled()
    page.get_by_label("Message").fill(text)
    return asking(page, lambda: page.get_by_label("Message").press("Enter"))


def answered(page, text):
    body, answer = send(page, text)
    expect(answer.locator(".note")).to_contain_text("token")
    return said(body)


def said(body):
    return [message["content"] for message in body["messages"]]


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def set_option(page, label, value):
    page.get_by_text("Settings").click()
    page.get_by_label(label).fill(value)
    page.get_by_text("Settings").click()


def show(page, pane):
    page.get_by_role("link", name=pane).click()


def expect_in_view(element, text):
    """All of it, with no scrolling."""
    expect(element).to_contain_text(text)
    expect(element).to_be_in_viewport(ratio=0.99)


def copied_by(page, pressed):
    page.evaluate("navigator.clipboard.writeText('')")
    pressed.click()
    page.wait_for_selector("button:text-is('Copied')")
    wait_until(lambda: page.evaluate("navigator.clipboard.readText()"))
    return page.evaluate("navigator.clipboard.readText()")
