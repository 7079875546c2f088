"""The page in a real Chromium."""

import subprocess
import sys

import pytest
from playwright.sync_api import expect

from roost import engine
from roost.model import NodeInfo, On, Origin, Problem, RuleReason, WorkloadInfo, equals
from roost.model.findings import CheckResult
from roost.report.html import findings_page, pages, plan_page, rebalance_page
from tests.labs import LabUnavailable
from tests.labs.browser import chromium

pytestmark = pytest.mark.lab

CLUSTER = """\
nodes:
  - {name: a, zone: east, cpus: 4, memory: 8Gi}
  - {name: b, zone: west, cpus: 4, memory: 8Gi}
"""
COMPOSE = """\
services:
  web:
    image: web
    deploy:
      resources: {reservations: {cpus: "1", memory: 4G}}
      placement: {constraints: [node.hostname == a]}
  detector:
    image: detector
    deploy:
      placement: {constraints: [node.hostname ==~ absent]}
  huge:
    image: huge
    deploy:
      resources: {reservations: {cpus: "5"}}
"""


@pytest.fixture(scope="module")
def browser():
    try:
        with chromium() as running:
            yield running
    except LabUnavailable as lack:
        pytest.skip(f"no Chromium: {lack}")


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page. The test fails if it logs an error or asks for anything but itself."""
    page, file = browser.new_page(), tmp_path / "page.html"
    errors, requests = [], set()
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    page.on("request", lambda request: requests.add(request.url))

    def open_page(html):
        file.write_text(html, encoding="utf-8")
        page.goto(file.as_uri())
        return page

    yield open_page
    page.close()
    assert (errors, requests) == ([], {file.as_uri()})


@pytest.fixture(scope="module")
def roost(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    (folder / "cluster.yml").write_text(CLUSTER)
    (folder / "compose.yml").write_text(COMPOSE)

    def run(*words):
        program = (sys.executable, "-c", "from roost.cli.main import main; main()")
        flags = ("-f", "compose.yml", "--cluster", "cluster.yml", "-o", "html")
        done = subprocess.run(
            [*program, *words, *flags], cwd=folder, capture_output=True, text=True, check=False
        )
        assert done.returncode == 1, done.stderr
        return done.stdout

    return run


@pytest.fixture(scope="module")
def plan_html(roost):
    return roost("plan")


def named(name, **attributes):
    return NodeInfo(name, {"node.name": name, **attributes})


def test_a_plan_shows_its_verdict_load_and_troubles(show, plan_html):
    page = show(plan_html)
    expect(page.locator("h1")).to_contain_text("1 left out. 1 wish unmet.")
    expect(page.locator(".domain h2 bdi")).to_have_text(["east", "west"])
    expect(page.locator(".card").first.locator(".meter")).to_have_text(["CPU25%", "Memory50%"])
    expect(page.locator(".panel.bad")).to_contain_text("compose.yml:14")
    expect(page.locator(".chip", has_text="detector")).to_contain_text("! wish")
    colours = "dots => dots.map(dot => getComputedStyle(dot).backgroundColor)"
    assert len(set(page.locator(".row .dot").evaluate_all(colours))) == 3
    assert "default-src 'none'" in page.locator("meta[http-equiv]").get_attribute("content")


def test_a_click_on_a_replica_says_why_each_node_takes_or_refuses_it(show, plan_html):
    page = show(plan_html)
    page.locator(".chip", has_text="web").click()
    expect(page.locator(".card .answer > b")).to_contain_text(["Takes it", "Refuses it"])
    expect(page.locator(".why .reason")).to_have_text("node.hostname == acompose.yml:6")


def test_the_keyboard_reaches_everything_and_focus_shows(show, plan_html):
    page = show(plan_html)
    page.keyboard.press("/")
    page.keyboard.type("WEB")
    expect(page.locator("#matches")).to_have_text("1 workload, 1 node")
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".why h2")).to_have_text("web")
    expect(page.locator(".row")).to_have_css("outline-style", "solid")
    page.keyboard.press("Escape")
    expect(page.locator(".why")).to_have_count(0)
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("dialog")).to_contain_text("1 CPU of 4 CPU")
    page.keyboard.press("Escape")
    expect(page.locator(".card .name")).to_be_focused()


def test_the_page_follows_the_colour_scheme(show, plan_html):
    page = show(plan_html)
    expect(page.locator("header")).to_have_css("background-color", "rgb(255, 255, 255)")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("header")).to_have_css("background-color", "rgb(28, 33, 42)")


def test_explain_and_rebalance_write_pages_too(show, roost):
    expect(show(roost("explain", "huge")).locator(".why")).to_contain_text("Refuses it: 2 nodes")
    expect(show(roost("rebalance")).locator("h1")).to_contain_text("No moves.")


def test_a_move_is_marked_at_both_ends(show):
    web = WorkloadInfo(name="web", running={"a": 1}, rules=(On(equals("node.name", "b"), 1),))
    problem = Problem((named("a"), named("b")), (web,))
    page = show(rebalance_page(problem, engine.rebalance(problem), engine.explain))
    expect(page.locator(".panel.change")).to_contain_text("web a \u2192 b")
    expect(page.locator(".chip")).to_contain_text(["1 moves out", "1 moves in"])


def test_names_stay_text(show):
    text = "</script><img src=x onerror=console.log(1)><!--<script>$data&amp;"
    origin = Origin(text, text, 1)
    stuck = WorkloadInfo(name=text, kind=text, rules=(On(equals("node.name", "x"), None, origin),))
    nodes = (named(text, **{"node.labels.zone": text}),)
    problem = Problem(
        nodes, (stuck, WorkloadInfo(name="__proto__")), (RuleReason(origin, text),), (text,)
    )
    findings = [CheckResult("no-effect", "error", text, origin, text, text)]
    page = show(findings_page(problem, engine.plan(problem), findings, engine.explain))
    expect(page.locator("h1")).to_contain_text("1 error.")
    page.locator(".row").first.click()
    page.locator(".card .name").click()
    for part in (".why h2", ".why code", ".domain h2 bdi", "dialog h2"):
        expect(page.locator(part)).to_have_text(text)
    expect(page.locator(".fix").first).to_have_text(f"Try: {text}")
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)


def test_5000_nodes_are_a_map_that_can_be_searched_and_walked(show, monkeypatch):
    monkeypatch.setattr(pages, "MOST_JUDGEMENTS", 10_000)
    nodes = tuple(named(f"n{i:04}", **{"node.labels.zone": f"z{i % 5}"}) for i in range(5000))
    everywhere = {node.name: 1 for node in nodes}
    workloads = tuple(
        WorkloadInfo(name=f"w{i}", replicas=5000, running=everywhere) for i in range(30)
    )
    problem = Problem(nodes, workloads)
    page = show(plan_page(problem, engine.plan(problem), engine.explain))
    expect(page.locator("h1")).to_contain_text("150,000 replicas")
    expect(page.locator(".notice")).to_contain_text("2 of 30 workloads")
    expect(page.locator("#nodes .tile")).to_have_count(5000)
    expect(page.locator('#nodes .tile:not([tabindex="-1"])')).to_have_count(1)
    page.locator("#nodes .tile").first.focus()
    for key in ("ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("dialog h2")).to_have_text("n0005")
    page.locator("dialog .chip").last.click()
    expect(page.locator(".why")).to_contain_text("roost explain w29")
    page.locator("#search").fill("n499")
    expect(page.locator(".card")).to_have_count(10)
