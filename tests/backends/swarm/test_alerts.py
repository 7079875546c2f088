"""The example alerts fire when they should, by Prometheus's own tool, on metrics that exist."""

import json
import re
from pathlib import Path

import pytest
import yaml

from tests.backends.swarm.live import Controller
from tests.backends.swarm.stacks import deploy, service, stock_deploy
from tests.labs import LabUnavailable, prometheus, wait_for
from tests.labs.programs import run

pytestmark = pytest.mark.lab

NODES = ("m",)
FILE = Path(__file__).parents[3] / "deploy" / "roost-alerts.yml"
RULES = [rule for group in yaml.safe_load(FILE.read_text())["groups"] for rule in group["rules"]]
TARGET = 'job="roost-controller",instance="m:9464"'
BY_SERVICE = {"pending_replicas", "broken_rules", "unmet_rules", "lost_rules"}
# One value a minute, in promtool's notation.
WELL = {
    "up": "1x400",
    "passes_total": "1+30x400",
    **dict.fromkeys(("pending_replicas", "broken_rules", "unmet_rules"), "0x400"),
    "leftover_steering": "0x400",
}
# The series that differ, a minute when all is still quiet, and one when the alert alone fires.
TROUBLES = {
    "down": ("RoostControllerDown", {"up": "1x9 0x20", "passes_total": "1+30x9 stale"}, 11, 13),
    "not scraped": ("RoostControllerDown", dict.fromkeys(WELL), 1, 3),
    "hung": ("RoostControllerStalled", {"passes_total": "1+30x9 271x20"}, 12, 16),
    "never read": ("RoostControllerStalled", {"passes_total": None}, 1, 3),
    "failing": ("RoostControllerFailing", {"errors_total": "1+2x30"}, 9, 12),
    "pending": ("RoostReplicasPending", {"pending_replicas": "0x9 2x20"}, 14, 16),
    "broken": ("RoostRulesBroken", {"broken_rules": "0x9 1x20"}, 14, 16),
    "unmet": ("RoostRulesUnmet", {"unmet_rules": "1x400"}, 359, 361),
    "lost": ("RoostRulesLost", {"lost_rules": "_x10 1x20"}, 11, 13),
    "steered": ("RoostSteeringLeft", {"leftover_steering": "0x9 1x20"}, 19, 21),
}
PASSING = {
    "an election": {"errors_total": "_x10 1 3x30", "passes_total": "1+30x9 271 272+30x30"},
    "a restart": {"up": "1x9 0 1x30", "passes_total": "1+30x9 stale 1+30x30"},
    "a rollout": {"pending_replicas": "0x9 1x3 0x30", "unmet_rules": "0x9 1x20 0x10"},
}


@pytest.fixture(scope="module")
def promtool():
    try:
        return prometheus.promtool()
    except LabUnavailable as lack:
        pytest.skip(f"no promtool: {lack}")


def series(name):
    labels = TARGET + ',service="s_db"' * (name in BY_SERVICE)
    return f"{name if name == 'up' else f'roost_controller_{name}'}{{{labels}}}"


def check(promtool, folder, changed, firing):
    """`firing` has, by minute, the names of all the alerts that fire."""
    given = [{"series": series(k), "values": v} for k, v in (WELL | changed).items() if v]
    expected = [
        {
            "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
            "eval_time": f"{minute}m",
            "exp_samples": [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in names],
        }
        for minute, names in firing.items()
    ]
    case = {"interval": "1m", "input_series": given, "promql_expr_test": expected}
    file = folder / "test.yml"
    file.write_text(json.dumps({"rule_files": [str(FILE)], "tests": [case]}))
    run(promtool, "test", "rules", file)


def test_the_file_is_valid_and_each_alert_is_tried(promtool):
    run(promtool, "check", "rules", FILE)
    assert {rule["alert"] for rule in RULES} == {alert for alert, *_ in TROUBLES.values()}


@pytest.mark.parametrize("trouble", TROUBLES)
def test_lasting_trouble_fires_its_alert_and_no_other(promtool, tmp_path, trouble):
    alert, changed, early, late = TROUBLES[trouble]
    check(promtool, tmp_path, changed, {early: [], late: [alert]})


@pytest.mark.parametrize("trouble", PASSING)
def test_passing_trouble_fires_nothing(promtool, tmp_path, trouble):
    check(promtool, tmp_path, PASSING[trouble], {minute: [] for minute in range(35)})


def test_a_real_controller_serves_every_metric_and_label_that_they_name(swarm):
    def served():
        lines = re.findall(r"^(roost_\w+)(\S*) ", controller.page("/metrics"), re.MULTILINE)
        return {name: set(re.findall(r'(\w+)="', labels)) for name, labels in lines}

    def is_served(rule):
        labels, found = set(re.findall(r"\$labels\.(\w+)", json.dumps(rule))), served()
        names = re.findall(r"roost_\w+", rule["expr"])
        return all(name in found and labels <= found[name] for name in names)

    ruled = service(rules=["node.hostname ==~ m"])
    deploy(swarm, kept=ruled, dropped=ruled)
    controller = Controller(swarm)
    controller.looks_again(1)
    stock_deploy(swarm, dropped=service(version=2))
    wait_for(lambda: "roost_controller_lost_rules" in served(), "the rules to be missed")
    swarm.stop("m")
    wait_for(lambda: controller.metric("errors_total"), "a pass to fail")
    assert not [rule["alert"] for rule in RULES if not is_served(rule)]
