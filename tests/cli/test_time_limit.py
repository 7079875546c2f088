"""What the commands do and say when time runs out, on a clock that only the test moves."""

import json
import time
from pathlib import Path

import pytest

import roost as api
from roost.analysis import check as checks, drain
from roost.analysis.check import ordering
from roost.analysis.check.failing import FailingCluster
from roost.engine.search import planning
from roost.engine.search.greedy import GreedyPass

CHECK = "check -f app.yml --cluster cluster.yml"
WEB = "services: {web: {image: i, deploy: {replicas: 8, resources: {reservations: {cpus: '1'}}}}}"


class Clock:
    def __init__(self, monkeypatch):
        self.now, self._monkeypatch = 0.0, monkeypatch
        self.never_called = set()
        monkeypatch.setattr(time, "monotonic", lambda: self.now)

    def charge(self, owner, name, seconds):
        """Each call of it ends that much later than it began."""
        real = getattr(owner, name)
        self.never_called.add(name)

        def slow(*given, **named):
            self.never_called.discard(name)
            result = real(*given, **named)
            self.now += seconds
            return result

        self._monkeypatch.setattr(owner, name, slow)


@pytest.fixture
def clock(roost, monkeypatch):
    Path("app.yml").write_text(WEB)
    Path("cluster.yml").write_text("nodes: [{name: n, count: 8, cpus: 4}]")
    yield (clock := Clock(monkeypatch))
    assert not clock.never_called


def answer(roost, line):
    return json.loads(roost(f"{line} -o json").stdout)


def test_a_small_input_is_checked_whole_with_no_time(roost, clock):
    clock.charge(FailingCluster, "recover", 0.1)
    result = roost(f"{CHECK} --survive node --time-limit 0")
    assert (result.exit_code, result.stdout) == (0, "Checked 1 workload: nothing found.\n")


def test_losses_that_were_not_reached_are_an_error(roost, clock):
    clock.charge(FailingCluster, "recover", 1)
    line = f"{CHECK} --survive node --time-limit 3"
    document = answer(roost, line)
    (finding,) = document["findings"]
    assert (finding["code"], finding["severity"]) == ("out-of-time", "error")
    assert "5 of 8 node losses (n-4, n-5, n-6 and 2 more)" in finding["why"]
    assert "--time-limit" in finding["fix"]
    assert document["timed_out"]
    assert roost(line).exit_code == 1
    assert answer(roost, f"{CHECK} --survive node --time-limit 9")["findings"] == []


def test_ignoring_it_passes_but_does_not_say_that_all_is_well(roost, clock):
    clock.charge(FailingCluster, "recover", 1)
    line = f"{CHECK} --survive node --time-limit 3 --ignore out-of-time"
    result = roost(line)
    assert result.exit_code == 0
    assert result.stdout.splitlines()[-1].startswith("Time ran out")
    assert answer(roost, line)["timed_out"]
    assert result.stdout.splitlines()[-1] in roost(f"{line} -o html").stdout


def test_rollouts_that_were_not_reached_are_an_error(roost, clock):
    clock.charge(checks, "reported_findings", 60)
    (finding,) = answer(roost, CHECK)["findings"]
    assert finding["severity"] == "error"
    assert "1 of 1 rollouts (web)" in finding["why"]


def test_it_is_a_warning_where_only_warnings_could_be_missed(roost, clock):
    Path("app.yml").write_text(WEB.replace("{web:", "{db: {image: i}, web:"))
    clock.charge(ordering, "_schedule", 60)
    (finding,) = answer(roost, CHECK)["findings"]
    assert (finding["code"], finding["severity"]) == ("out-of-time", "warning")
    assert "1 of 2 orders of arrival" in finding["why"]
    assert answer(roost, f"{CHECK} --ignore order-dependent")["findings"] == []


def test_the_first_pass_takes_nothing_from_the_checks(roost, clock):
    clock.charge(planning, "batches", 60)
    clock.charge(FailingCluster, "recover", 1)
    assert answer(roost, f"{CHECK} --survive node")["findings"] == []


def test_growth_that_was_not_tried_leaves_the_error(roost, clock):
    labels = "{k8s.io/cluster-autoscaler/enabled: 'true'}"
    Path("cluster.yml").write_text(f"nodes: [{{name: n, cpus: 4, labels: {labels}}}]")
    assert roost(CHECK).exit_code == 0
    clock.charge(checks, "reported_findings", 60)
    found = [(each["code"], each["severity"]) for each in answer(roost, CHECK)["findings"]]
    assert found == [("unplaceable", "error"), ("out-of-time", "warning")]


def test_python_gets_the_same_finding(clock):
    clock.charge(FailingCluster, "recover", 60)
    cluster = api.Cluster.load("cluster.yml")
    found = api.check([api.Pod("p", image="i")], cluster, survive=[api.Topology.HOST])
    assert [(each.code, each.severity) for each in found] == [("out-of-time", "error")]


def test_explain_says_that_its_plan_was_cut_short(roost, clock):
    Path("app.yml").write_text(WEB.replace("{web:", "{db: &big").replace("}}}}}", "}}}}, b: *big}"))
    Path("cluster.yml").write_text("nodes: [{name: n, count: 3, cpus: 4}]")
    line = "explain -f app.yml --cluster cluster.yml --time-limit 0"
    assert answer(roost, line)["timed_out"]
    assert "ran out of time" in roost(line).stdout


def test_jobs_are_taken_to_run_at_once_without_time_to_plan_them_apart(roost, clock):
    def job(hour):
        container = {"name": "c", "image": "i", "resources": {"requests": {"cpu": "3"}}}
        pod = {"spec": {"containers": [container], "restartPolicy": "Never"}}
        template = {"spec": {"activeDeadlineSeconds": 600, "template": pod}}
        spec = {"schedule": f"0 {hour} * * *", "jobTemplate": template}
        metadata = {"name": f"at-{hour}"}
        return {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": metadata, "spec": spec}

    Path("app.yml").write_text("\n---\n".join(json.dumps(job(hour)) for hour in (1, 9)))
    Path("cluster.yml").write_text("nodes: [{name: n, cpus: 4}]")
    line = "plan -f app.yml --cluster cluster.yml"
    assert roost(f"{line} --time-limit 0").exit_code == 0
    clock.charge(GreedyPass, "run", 60)
    document = answer(roost, line)
    assert document["timed_out"]
    assert [each["proven"] for each in document["workloads"] if each["unplaced"]] == [False]


def test_a_blocked_drain_prepares_no_more_fixes_once_time_is_up(roost, clock):
    Path("app.yml").write_text(WEB.replace("replicas: 8", "replicas: 32"))
    Path("cluster.yml").write_text("nodes: [{name: n, count: 8, cpus: 4, running: {web: 4}}]")
    clock.charge(drain, "_with_nodes", 60)
    document = answer(roost, "drain n-1 n-2 n-3 -f app.yml --cluster cluster.yml")
    assert (document["timed_out"], clock.now) == (True, 60)
