import base64

from playwright.sync_api import expect

from npu_engine import Engine, ModelConfig
from tests.console.watched import send
from tests.support.servers import serve_in_thread
from tests.support.vision import data_url, picture, save_vision_model


def test_a_text_model_offers_no_image(page):
    expect(page.get_by_label("Image", exact=True)).to_be_hidden()


def test_an_image_goes_with_the_next_message(watched, tmp_path):
    urls, page = [data_url(picture(seed)) for seed in range(2)], watched.page
    model = ModelConfig(save_vision_model(tmp_path, "idefics3"), max_num_seqs=1)
    with Engine(model) as engine, serve_in_thread(engine) as server:
        watched.open(server.url)
        page.get_by_label("Max tokens").fill("4")
        for count, url in enumerate(urls, 1):
            file = {"name": "a.png", "mimeType": "image/png", "buffer": base64.b64decode(url[22:])}
            page.get_by_label("Image", exact=True).set_input_files(file)
            expect(page.get_by_role("button", name="Remove image")).to_have_count(count)
        page.get_by_role("button", name="Remove image").first.click()
        body, answer = send(page, "hello")
        expect(answer.locator(".note")).to_contain_text("first token")
        image = {"type": "image_url", "image_url": {"url": urls[1]}}
        assert body["messages"][0]["content"] == [image, {"type": "text", "text": "hello"}]
        expect(page.locator(".turn.user img")).to_have_js_property("naturalWidth", 61)
        expect(page.get_by_role("button", name="Remove image")).to_have_count(0)
        page.close()  # Or it would poll a server that has gone.
