"""A page whose requests and errors are recorded, and what a user does on it."""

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

    def open(self, url):
        self.url = f"{url}/"
        self.page.goto(self.url)

    def _requested(self, request):
        if not request.url.startswith((self.url, "blob:", "data:")):
            self.outside_requests.append(request.url)

    def _logged(self, message):
        is_excused = self.failures_are_expected and "Failed to load resource" in message.text
        if message.type in ("error", "warning") and not is_excused:
            self.errors.append(message.text)


def send(page, text):
    """Gives the body of the request, and the element that holds its answer."""
    page.get_by_label("Message").fill(text)
    with page.expect_request("**/v1/chat/completions") as sent:
        page.get_by_label("Message").press("Enter")
    return sent.value.post_data_json, page.locator(".turn.assistant").last
