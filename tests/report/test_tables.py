import pytest

from roost.model import (
    NodeInfo,
    NodeState,
    Origin,
    Outcome,
    PlanResult,
    Problem,
    RuleReason,
    Verdict,
    WorkloadInfo,
)
from roost.report.changes import outcomes_to_show
from roost.report.explain import write_explanation
from roost.report.page import Page, width_of
from roost.report.plan import plan_summary
from roost.report.reasons import write_warnings
from roost.report.summary_table import write_summary

RULE = Origin("node.labels.disk == ssd", "compose.yml", 7)


def outcome(name, nodes, unplaced=0, **fields):
    defaults = {"kind": "service", "given": True, "before": {}, "proven": True}
    wanted = sum(nodes.values()) + unplaced
    return Outcome(name=name, nodes=nodes, wanted=wanted, unplaced=unplaced, **defaults | fields)


def table(outcomes, page=None, problem=None, **fields):
    names = {name: None for each in outcomes for name in each.nodes}
    problem = problem or Problem(tuple(NodeInfo(name, {}) for name in names), ())
    plan, page = PlanResult(outcomes=tuple(outcomes), **fields), page or Page()
    write_summary(page, problem, plan_summary(problem, plan, outcomes_to_show(problem, plan)))
    return page.take()


def test_a_plan_with_no_trouble_is_a_summary_and_a_table():
    assert table([outcome("web", {"a": 2, "b": 1}), outcome("db", {"b": 1}, before={"b": 1})]) == (
        "Placed 4 of 4 replicas on 2 of 2 nodes. Every rule is met.\n"
        "\n"
        "WORKLOAD  PLACED  CHANGE  STATUS  NODES\n"
        "web          3/3  +3      ok      a x2, b\n"
        "db           1/1  none    ok      b\n"
        "\n"
    )


@pytest.mark.parametrize(
    ("fields", "heading"),
    [("conflict", "Left out"), ("unmet", "Unmet wishes"), ("broken", "Already broken")],
)
def test_trouble_names_the_rule_its_line_and_the_cause(fields, heading):
    trouble = {
        fields: (RuleReason(RULE, "a has no disk", 1),),
        "unplaced": int(fields == "conflict"),
    }
    section = table([outcome("web", {"a": 1}, **trouble)]).split(f"\n{heading}\n")[1]
    assert "    node.labels.disk == ssd  (compose.yml:7)\n      a has no disk\n" in section


def test_an_unproven_shortfall_and_a_timeout_are_admitted():
    text = table([outcome("web", {"a": 1}, 2, proven=False, fixes=("add a node",))], timed_out=True)
    assert "web: 1 of 3 replicas fits, but a better plan may exist." in text
    assert "This would place all of it:\n      - add a node" in text
    assert "--time-limit" in text


def test_other_workloads_show_only_when_something_happens_to_them():
    nodes = (NodeInfo("a", {}), NodeInfo("b", {}, state=NodeState.DOWN))
    problem = Problem(nodes, (WorkloadInfo(name="moved", running={"b": 1}),))
    outcomes = [
        outcome("idle", {"a": 1}, before={"a": 1}, given=False),
        outcome("moved", {"a": 1}, given=False),
        outcome("web", {"a": 1}, before={"a": 3}),
    ]
    text = table(outcomes, problem=problem)
    assert "idle" not in text
    assert "Down: b.\nNot counted: 1 other workload" in text
    assert "web: stop on a x2\n  moved: lost on b; start on a\n" in text


@pytest.mark.parametrize("node", ["n{}", "ip-10-0-{}-1.eu-west-1.compute.internal"])
def test_a_large_plan_fits_a_screen_or_two_with_trouble_first(node):
    outcomes = [
        outcome(f"team/app-{number}", {node.format(number + each): 1 for each in range(30)})
        for number in range(500)
    ]
    outcomes.append(outcome("a-long-namespace/and-a-long-name-too", {}, 1))
    lines = table(outcomes).splitlines()
    assert len(lines) < 70
    assert max(map(len, lines)) <= 80
    assert lines[3] == "a-long-namespace/and-a-long-name-too"
    assert "... and 481 more workloads, all ok" in lines
    assert any("--all" in line for line in lines)


def test_a_complete_page_leaves_nothing_out():
    outcomes = [outcome(f"w{n}", {f"n{each}": 1 for each in range(99)}) for n in range(60)]
    text = table(outcomes, Page(complete=True))
    assert text.count("n98") == 60
    assert "more" not in text


def test_nodes_are_listed_by_count_and_then_by_name():
    text = table([outcome("web", {"n10": 1, "z": 2, "n2": 1, "a": 1})])
    assert "z x2, a, n2, n10" in text


def test_names_stay_text():
    text = table([outcome("[red]\x1b[2J", {"a\nb\u202e": 1})])
    assert "[red]\\x1b[2J" in text
    assert "a b\\u202e" in text


@pytest.mark.parametrize("encoding", ["utf-8", "ascii", "latin-1"])
def test_columns_line_up_in_any_encoding(encoding):
    text = table([outcome("東京", {"a": 1}), outcome("café", {"a": 1})], Page(encoding=encoding))
    rows = text.encode(encoding).decode(encoding).splitlines()[2:5]
    assert len(set(map(width_of, (rows[0].removesuffix("ODES"), *rows[1:])))) == 1


def test_colour_is_only_added_when_asked_for():
    assert "\x1b[" in table([outcome("web", {}, 1)], Page(colour=True))
    assert "\x1b[" not in table([outcome("web", {}, 1)])


def test_warnings_start_with_their_place_and_are_capped():
    page = Page()
    write_warnings(page, [RuleReason(RULE, "no node has it")] * 50)
    lines = page.take().splitlines()
    assert lines[0] == "compose.yml:7: warning: `node.labels.disk == ssd`: no node has it"
    assert lines[20:] == ["... and 30 more warnings; --all shows them."]


def test_an_explanation_of_thousands_of_nodes_is_summarised():
    refused = {f"node-{n}": (RuleReason(RULE, f"has {n} free"),) for n in range(5000)}
    verdict = Verdict(name="w", given=True, admitted=(), refused=refused, drawbacks={}, placed={})
    page = Page()
    write_explanation(page, [verdict], [], [])
    lines = page.take().splitlines()
    assert lines[0] == "w: admitted on 0 of 5,000 nodes"
    assert "  Refused on 5,000 nodes by" in lines
    assert len(lines) < 30
    assert "--all" in lines[-1]
