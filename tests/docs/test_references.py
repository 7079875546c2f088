"""What the docs' prose points to exists: pages, headings, commands, flags and names."""

import re
from functools import cache
from urllib.parse import urlsplit

import click
import pytest

import roost
from roost.cli.main import COMMANDS, main
from tests.docs.finding import PAGES, ROOT, parse


def spans_of(page):
    return [span for token in parse(page.read_text()) for span in token.children or ()]


def links_of(page):
    targets = (span.attrs.get("href") or span.attrs.get("src") for span in spans_of(page))
    links = (urlsplit(target) for target in targets if target)
    return [
        ((page.parent / link.path).resolve() if link.path else page, link.fragment)
        for link in links
        if not link.scheme
    ]


@cache
def anchors_of(page):
    """As GitHub makes them."""
    tokens = parse(page.read_text())
    titles = [tokens[n + 1].content for n, each in enumerate(tokens) if each.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in links_of(ROOT / page)
        if not path.exists() or (anchor and anchor not in anchors_of(path))
    ]
    assert broken == []


def test_every_page_can_be_reached_from_the_readme():
    reached = [ROOT / "README.md"]
    for page in reached:
        reached += {path for path, _ in links_of(page) if path.suffix == ".md"} - set(reached)
    assert [page for page in PAGES if ROOT / page not in reached] == []


@pytest.mark.parametrize("page", PAGES)
def test_commands_in_prose_have_those_flags(page):
    for span in spans_of(ROOT / page):
        if span.type == "code_inline" and (
            said := re.match(r"roost ([a-z]+)\b([^|]*)", span.content)
        ):
            assert said[1] in COMMANDS, span.content
            context = click.Context(main)
            parameters = main.get_command(context, said[1]).get_params(context)
            known = {flag for each in parameters for flag in (*each.opts, *each.secondary_opts)}
            assert set(re.findall(r"(?<![\w-])--?[a-zA-Z][\w-]*", said[2])) <= known, span.content


def test_the_manual_has_every_public_name():
    manual = (ROOT / "docs/reference/python.md").read_text()
    assert [name for name in roost.__all__ if not re.search(rf"\b{name}\b", manual)] == []
