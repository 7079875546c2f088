"""The page in a real Chromium."""

import json
import re
import subprocess
import sys
from pathlib import Path
from random import Random

import pytest
import yaml
from click.testing import CliRunner
from playwright.sync_api import expect

from roost import engine
from roost.cli.main import main
from roost.model import NodeInfo, On, Origin, Problem, RuleReason, WorkloadInfo, equals
from roost.model.findings import CheckResult
from roost.report.findings import check_summary
from roost.report.html import findings_page, pages
from tests.labs import LabUnavailable
from tests.labs.browser import chromium
from tests.report.test_html import page_of_moves, page_of_plan

pytestmark = pytest.mark.lab

FAULTS = Path(__file__).parents[1] / "faults"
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
    page.on("request", lambda request: requests.add(request.url.partition("#")[0]))

    def open_page(html):
        file.write_text(html, encoding="utf-8")
        page.goto("about:blank")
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
    page = show(page_of_moves(problem, engine.rebalance(problem)))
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
    plan = engine.plan(problem)
    page = show(
        findings_page(problem, plan, check_summary(problem, plan, findings), engine.explain)
    )
    expect(page.locator("h1")).to_contain_text("1 error and 0 warnings.")
    page.locator(".row").first.click()
    page.locator(".card .name").click()
    for part in (".why h2", ".why code", ".domain h2 bdi", "dialog h2"):
        expect(page.locator(part)).to_have_text(text)
    expect(page.locator(".fix").first).to_have_text(f"Fix: {text}.")
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)


def test_5000_nodes_are_a_map_that_can_be_searched_and_walked(show, monkeypatch):
    monkeypatch.setattr(pages, "MOST_JUDGEMENTS", 10_000)
    nodes = tuple(named(f"n{i:04}", **{"node.labels.zone": f"z{i % 5}"}) for i in range(5000))
    everywhere = {node.name: 1 for node in nodes}
    workloads = tuple(
        WorkloadInfo(name=f"w{i}", replicas=5000, running=everywhere) for i in range(30)
    )
    problem = Problem(nodes, workloads)
    page = show(page_of_plan(problem))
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


def answer(line, form):
    done = CliRunner().invoke(main, [*line.split(), "-o", form, "--all"], env={"COLUMNS": "5000"})
    assert done.exit_code in (0, 1), done.output
    return done.stdout


def case(name):
    return f"-f {FAULTS}/page/{name}-compose.yml --cluster {FAULTS}/page/{name}-cluster.yml"


def unfolded(page):
    page.evaluate(
        "() => { for (let b; (b = document.querySelector('#details .more')); ) b.click(); }"
    )
    return page


def steps_on(page):
    """Each as its workload, source and target, with repeats written out."""
    found, number = [], 1
    for text in unfolded(page).locator(".step > p:first-child").all_text_contents():
        first, name, times, way = re.fullmatch(r"(\d+)\S* (\S+)(?: \xd7(\d+))? (.*)", text).groups()
        ends = way.replace("starts on", "- \u2192").split(" \u2192 ")
        ends = [way.split()[-1], "-"] if way.startswith("stops on") else ends
        assert int(first) == number
        number += int(times or 1)
        found += [(name, *ends)] * int(times or 1)
    return found


def random_files(seed, folder):
    random = Random(seed)
    services = {}
    for name in ("api", "db", "web", "job"):
        rule = random.choice(
            ("node.hostname ==~ n1", "node.labels.zone == a", "node.hostname != n2")
        )
        deploy = {
            "replicas": random.randint(1, 4),
            "resources": {"reservations": {"cpus": str(random.randint(1, 2))}},
            "placement": {"constraints": [rule] * random.randint(0, 1)},
        }
        services[name] = {"image": "x", "deploy": deploy}
    nodes = [
        {
            "name": f"n{n}",
            "zone": "ab"[n % 2],
            "cpus": random.randint(4, 7),
            "running": dict.fromkeys(random.sample(sorted(services), random.randint(0, 2)), 1),
        }
        for n in range(4)
    ]
    (folder / "compose.yml").write_text(yaml.safe_dump({"services": services}))
    (folder / "cluster.yml").write_text(yaml.safe_dump({"nodes": nodes}))
    return f"-f {folder}/compose.yml --cluster {folder}/cluster.yml"


COMMANDS = ("plan", "explain web", "check --survive node", "rebalance", "drain * --rolling", "size")


@pytest.mark.parametrize("command", COMMANDS)
def test_the_page_has_the_steps_and_counts_of_the_json_and_the_words_of_the_table(
    show, tmp_path, command
):
    seen = 0
    for seed in range(5):
        line = f"{command} {random_files(seed, tmp_path)}"
        page, table = unfolded(show(answer(line, "html"))), answer(line, "table")
        found = json.loads(answer(line, "json"))
        headline = page.locator("h1").text_content()
        assert headline == table.splitlines()[-1 if "check" in command else 0]
        said = re.sub(r"[\s`]", "", page.locator("main").text_content())
        for text in table.splitlines():
            if text.startswith("  ") and "explain" not in command:
                for part in re.split(r"  \(|\)$", text.strip().removeprefix("- ")):
                    assert re.sub(r"[\s`]", "", part) in said, (seed, text)
        for each in found["workloads"] if "wanted" in found.get("workloads", [{}])[0] else ():
            row = page.locator(".row", has=page.get_by_text(each["name"], exact=True))
            expect(row).to_contain_text(f"{sum(each['nodes'].values())}/{each['wanted']}")
        moves = [m for each in found.get("waves", [found]) for m in each.get("moves", ())]
        shown = [each for each in steps_on(page) if "-" not in each]
        assert shown == [(each["workload"], each["from"], each["to"]) for each in moves], seed
        assert page.locator(".panel .badge").count() == len(found.get("findings", ()))
        seen += len(moves) + len(found.get("findings", ())) + (command in COMMANDS[:2])
    assert seen


def test_stops_and_starts_have_their_place_in_the_order(show):
    page = show(answer(f"rebalance {case('ordered-steps')}", "html"))
    stop = ("batch", "fast", "-")
    assert steps_on(page) == [stop, stop, ("db", "slow", "fast"), ("report", "-", "slow")]
    page = show(answer(f"rebalance {case('no-moves')}", "html"))
    expect(page.locator("h1")).to_contain_text("2 replicas to place. 4 replicas to remove.")
    expect(page.locator(".chip", has_text="db")).not_to_contain_text(["moves", "moves"])


def test_every_replica_that_misses_a_rule_is_named_and_marked(show):
    page = show(answer(f"plan {case('broken-rule')}", "html"))
    expect(page.locator(".panel.bad")).to_contain_text("on n-1, the node's name")
    expect(page.locator(".panel.bad")).to_contain_text("also on n-2 and n-3")
    expect(page.locator(".chip b.bad")).to_have_count(3)
    page = show(answer(f"plan {case('unmet-and-left-out')}", "html"))
    expect(page.locator(".panel.bad")).to_contain_text("4 of 5 replicas fit")
    expect(page.locator(".panel.warn")).to_contain_text("2 of 4 replicas")
    expect(page.locator(".card", has_text="! wish")).to_contain_text("pi</script>")


def test_explaining_with_no_plan_counts_nodes_and_not_replicas(show, tmp_path):
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "stuck", "namespace": "shop"},
        "spec": {"nodeSelector": {"absent": "x"}, "containers": [{"name": "c", "image": "c"}]},
        "status": {"phase": "Pending"},
    }
    snapshot = json.loads((FAULTS / "kubernetes/karpenter-snapshot.json").read_text())
    snapshot["items"].append(pod)
    (tmp_path / "dump.json").write_text(json.dumps(snapshot))
    for line, headline in (
        (f"explain shop/stuck --cluster {tmp_path}/dump.json", "admitted on 0 of 9 nodes"),
        (f"explain --alone {case('unmet-and-left-out')}", "detector: admitted on 2 of 2 nodes"),
    ):
        page = show(answer(line, "html"))
        expect(page.locator("h1")).to_contain_text(headline)
        expect(page.locator("body")).not_to_contain_text(
            re.compile(r"\b0( of |/)0\b"), use_inner_text=True
        )


def test_a_search_keeps_what_names_a_node_or_its_zone(show, roost):
    page = show(answer(f"rebalance {case('ordered-steps')}", "html"))
    page.locator("#search").fill("slow")
    expect(page.locator(".step")).to_have_count(2)
    page = show(roost("check", "--survive", "node"))
    for text in ("east", "compose.yml:999"):
        page.locator("#search").fill(text)
        expect(page.locator(".panel.bad .item", has_text="huge")).to_have_count(int(text == "east"))


def test_enter_opens_a_match_and_the_address_keeps_it(show, plan_html):
    page = show(plan_html)
    for text in ("det", "web"):
        page.keyboard.press("/")
        page.keyboard.type(text)
        page.keyboard.press("Enter")
        expect(page.locator(".why h2")).to_contain_text(text)
    page.reload()
    expect(page.locator(".why h2")).to_have_text("web")
    page.go_back()
    expect(page.locator(".why h2")).to_have_text("detector")
    page.locator("#search").fill("west")
    page.keyboard.press("Enter")
    expect(page.locator("dialog h2")).to_have_text("b")


def test_a_phone_shows_that_there_are_more_workloads_and_has_links_to_tap(show):
    workloads = tuple(WorkloadInfo(name=f"w{n}") for n in range(30))
    page = show(page_of_plan(Problem((named("a"),), workloads)))
    page.set_viewport_size({"width": 375, "height": 700})
    expect(page.locator("nav .more")).to_have_text("24 more\u2026")
    heights = "all => all.map(each => each.getBoundingClientRect().height)"
    assert min(page.locator("button:visible").evaluate_all(heights)) >= 40
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
