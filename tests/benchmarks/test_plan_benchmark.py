"""The benchmark's input is what it claims to be, and a poor result doesn't pass."""

import pytest

from benchmarks import mix as mixes
from benchmarks.kube_scheduler import SchedulerRun, time_scheduler
from benchmarks.plan import main, shortfalls
from benchmarks.roost_process import RoostRun
from tests.labs import LabUnavailable


@pytest.mark.parametrize("mix", mixes.MIXES, ids=lambda mix: mix.name)
def test_the_mix_has_its_stated_shape(mix: mixes.Mix):
    nodes, deployments = mixes.make_nodes(mix, 1), mixes.make_deployments(mix, 1)
    pod_specs = [each["spec"]["template"]["spec"] for each in deployments]

    assert sum("taints" in node["spec"] for node in nodes) == len(nodes) / 10 == 500
    assert len({node["status"]["allocatable"]["cpu"] for node in nodes}) == 3
    assert len({node["metadata"]["labels"][mixes.ZONE] for node in nodes}) == 3
    assert sum(each["spec"]["replicas"] for each in deployments) == mix.replicas
    with_rules = sum(spec.keys() != {"containers"} for spec in pod_specs)
    assert with_rules / mix.deployments == pytest.approx(0.75, abs=0.02)


def test_roost_places_all_of_both_mixes_with_every_wish_met(capsys: pytest.CaptureFixture[str]):
    assert main(["--scale", "0.05", "--runs", "1", "--scheduler-pods", "0"]) == 0
    report = capsys.readouterr().out
    assert "7,500 placed, 0 soft rules unmet" in report
    assert " 500 placed, 0 soft rules unmet" in report


def test_each_missed_target_is_named():
    roost = RoostRun(seconds=10, peak_megabytes=700, placed=149_000, unmet_rules=2, phases={})
    scheduler = SchedulerRun(pods=5_000, attempts=5_000, algorithm_seconds=50, wall_seconds=100)

    assert list(shortfalls(mixes.REPLICATED, roost, scheduler, full_size=True)) == [
        "placed 149,000 of 150,000 replicas",
        "2 soft rules are unmet",
        "used 700 MB; the target is under 600",
        "149.0 times kube-scheduler's rate; the target is 500",
    ]


@pytest.mark.lab
def test_kube_scheduler_is_timed_on_the_first_pods(tmp_path):
    mix = mixes.REPLICATED.scaled(0.05)
    try:
        run = time_scheduler(
            mixes.make_nodes(mix, 1), mixes.make_deployments(mix, 1), 100, tmp_path
        )
    except LabUnavailable as lack:
        pytest.skip(f"no Kubernetes lab: {lack}")

    assert run.attempts >= run.pods == 100
    assert 0 < run.algorithm_seconds < run.wall_seconds
