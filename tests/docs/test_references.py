"""What the docs' prose points to exists: pages, headings, commands, flags and names."""

import re
from functools import cache
from urllib.parse import urlsplit

import click
import pytest

import roost
from roost.cli.main import COMMANDS, main
from tests.docs.finding import PAGES, ROOT, parse

FLAG = re.compile(r"(?<![\w-])--?[a-zA-Z][\w-]*")


def options_of(command):
    """The spellings of each."""
    context = click.Context(main)
    parameters = main.get_command(context, command).get_params(context)
    options = (each for each in parameters if isinstance(each, click.Option))
    return [(*each.opts, *each.secondary_opts) for each in options]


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
            known = {flag for names in options_of(said[1]) for flag in names}
            assert set(FLAG.findall(said[2])) <= known, span.content


def test_the_command_reference_has_every_flag_and_no_other():
    spans = spans_of(ROOT / "docs/commands.md")
    shown = set(FLAG.findall(" ".join(s.content for s in spans if s.type == "code_inline")))
    options = {names for command in COMMANDS for names in options_of(command)}
    assert [names for names in options if shown.isdisjoint(names)] == []
    assert shown <= {flag for names in options for flag in names}


def test_the_manual_has_every_public_name():
    manual = (ROOT / "docs/reference/python.md").read_text()
    assert [name for name in roost.__all__ if not re.search(rf"\b{name}\b", manual)] == []
