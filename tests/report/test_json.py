import json

from roost.model import (
    NodeInfo,
    Origin,
    Outcome,
    PlanResult,
    Problem,
    RuleReason,
    Step,
    Verdict,
    WorkloadInfo,
)
from roost.report.as_json import explain_json, plan_json

PROBLEM = Problem(
    (NodeInfo("a", {}), NodeInfo("b", {})), (WorkloadInfo(name="web"),), notes=("assumed",)
)


def test_a_plan_has_the_documented_shape():
    outcome = Outcome(
        name="web",
        kind="service",
        given=True,
        wanted=3,
        nodes={"a": 1, "b": 1},
        before={},
        unplaced=1,
        proven=True,
        unmet=(RuleReason(Origin("soft", "f", lambda: 4), "why", 1),),
        conflict=(RuleReason(Origin("hard"), "full"),),
        fixes=("add a node",),
    )
    plan = PlanResult(outcomes=(outcome,), additions=(Step(0, [1, 0]),))
    chunks = plan_json(PROBLEM, plan, plan.outcomes, {"read": 0.5}, with_order=True)
    assert json.loads(b"".join(chunks)) == {
        "schema": "roost.plan/1",
        "workloads": [
            {
                "name": "web",
                "kind": "service",
                "given": True,
                "wanted": 3,
                "nodes": {"a": 1, "b": 1},
                "before": {},
                "unplaced": 1,
                "proven": True,
                "unmet": [{"rule": "soft", "file": "f", "line": 4, "why": "why", "replicas": 1}],
                "conflict": [{"rule": "hard", "file": None, "line": None, "why": "full"}],
                "broken": [],
                "fixes": ["add a node"],
            }
        ],
        "warnings": [],
        "notes": ["assumed"],
        "timed_out": False,
        "seconds": {"read": 0.5},
        "order": [{"workload": "web", "node": "b"}, {"workload": "web", "node": "a"}],
    }


def test_each_verdict_is_written_before_the_next_is_asked_for():
    written = []

    def verdicts():
        for name in ("one", "two"):
            yield Verdict(name=name, given=True, admitted=(), refused={}, drawbacks={}, placed={})
            assert name.encode() in written[-1]

    written.extend(explain_json(PROBLEM, verdicts()))
    assert [each["name"] for each in json.loads(b"".join(written))["workloads"]] == ["one", "two"]


def test_a_file_name_that_is_not_utf8_is_escaped():
    problem = Problem((), (), (RuleReason(Origin("", "caf\udce9.yml", 1), "why"),))
    assert json.loads(b"".join(explain_json(problem, [])))["warnings"][0]["file"] == "caf\udce9.yml"
