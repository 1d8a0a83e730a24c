"""The manual's links lead somewhere, and its flags exist."""

import re
from pathlib import Path

import pytest

from npu_server.settings import Settings
from npu_server.settings.sources import flag

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_opens_with_something_to_run_and_its_links_work(page):
    assert re.search("```(sh|python)", page.read_text().partition("\n## ")[0])
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_every_page_is_listed_and_every_flag_is_explained():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in prose(PAGES[0])] == []
    manual = "".join(map(prose, PAGES)).replace("--no-", "--")
    assert [n for n in Settings.model_fields if n != "models" and flag(n) not in manual] == []
