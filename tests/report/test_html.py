"""What goes into the page. `test_html_browser.py` tests what comes of it."""

import json
import re

from roost import engine
from roost.model import (
    CPU,
    NANO,
    Apart,
    Change,
    NodeInfo,
    NodeState,
    On,
    Origin,
    Problem,
    RebalanceResult,
    Request,
    TopologyKey,
    WorkloadInfo,
    equals,
)
from roost.report.html import explain_page, pages, plan_page, rebalance_page
from roost.report.plan import plan_summary
from roost.report.rebalance import rebalance_summary

ONE_CPU = (Request(CPU, NANO),)


def node(name, state=NodeState.READY, **labels):
    attributes = {"node.name": name} | {f"node.labels.{k}": v for k, v in labels.items()}
    return NodeInfo(name, attributes, {CPU: 4 * NANO}, state=state)


def data_of(html):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', html)[1])


def page_of_plan(problem, **options):
    plan = engine.plan(problem)
    summary = plan_summary(problem, plan, plan.outcomes)
    return plan_page(problem, plan, summary, engine.explain, **options)


def page_of_moves(problem, found):
    summary = rebalance_summary(problem, found, found.outcomes)
    return rebalance_page(problem, found, summary, engine.explain)


def planned(problem, **options):
    return data_of(page_of_plan(problem, **options))


def cpu_loads(data):
    return [each["load"][0][1] for each in data["nodes"]]


def test_load_counts_what_is_terminating_but_not_what_is_lost():
    workloads = (
        WorkloadInfo(name="web", replicas=2, running={"a": 1, "b": 1}, requests=ONE_CPU),
        WorkloadInfo(name="old", running={"a": 1}, requests=ONE_CPU, terminating=True),
    )
    problem = Problem((node("a"), node("b", NodeState.DOWN)), workloads)
    data = planned(problem)
    assert cpu_loads(data) == [75, 0]
    assert [(each["nodes"], each["lost"]) for each in data["workloads"]] == [([0, 2], [1, 1])]
    alone = data_of(explain_page(problem, None, engine.explain, ["web"]))
    assert cpu_loads(alone) == [50, 0]
    assert alone["headline"] == "web: admitted on 1 of 2 nodes"


def test_a_replica_that_moves_twice_loads_only_its_last_node():
    web = WorkloadInfo(name="web", running={"a": 1}, requests=ONE_CPU)
    problem = Problem((node("a"), node("b"), node("c")), (web,))
    changes = (Change(0, 0, 1), Change(0, 1, 2))
    found = RebalanceResult(outcomes=engine.plan(problem).outcomes, changes=changes)
    assert cpu_loads(data_of(page_of_moves(problem, found))) == [0, 0, 25]


def test_nodes_group_by_zone_and_by_the_topologies_that_rules_use():
    nodes = tuple(node(f"n{i}", zone="z", rack=f"r{i // 2}", row="unused") for i in range(4))
    mine = equals("workload", "web")
    rules = (Apart(mine), Apart(mine, TopologyKey("node.labels.rack")))
    data = planned(Problem(nodes, (WorkloadInfo(name="web", rules=rules),)))
    assert [each["key"] for each in data["groupings"]] == ["zone", "rack"]


def test_verdicts_are_bounded_with_trouble_first_unless_all_are_asked_for(monkeypatch):
    monkeypatch.setattr(pages, "MOST_JUDGEMENTS", 100)
    stuck = WorkloadInfo(name="stuck", rules=(On(equals("node.name", "x"), origin=Origin("on x")),))
    workloads = (*(WorkloadInfo(name=f"w{i}") for i in range(3)), stuck)
    problem = Problem(tuple(node(f"n{i}") for i in range(50)), workloads)
    verdicts = planned(problem)["verdicts"]
    assert [each["name"] for each in verdicts] == ["stuck", "w0"]
    assert verdicts[1]["runs"] == [0, 50]
    assert len(planned(problem, complete=True)["verdicts"]) == 4
    asked = data_of(explain_page(problem, None, engine.explain, ["w2", "w1", "w0"]))
    assert {each["name"] for each in asked["verdicts"]} == {"w0", "w1", "w2"}


def test_a_file_name_that_is_not_utf_8_can_be_written():
    rule = On(equals("node.name", "x"), origin=Origin("on x", "caf\udce9.yml", 3))
    problem = Problem((node("a"),), (WorkloadInfo(name="web", rules=(rule,)),))
    html = page_of_plan(problem).encode().decode()
    assert data_of(html)["notices"][1]["notices"][0]["reasons"][0]["place"] == r"caf\udce9.yml:3"
