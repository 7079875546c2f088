"""The short cut past harmless losses finds all that placing every lost replica finds."""

from msgspec.structs import replace

from roost.engine import plan
from roost.engine.findings import losses
from roost.model import NODE, Strategy
from tests.engine.problems import random_problem


def test_the_short_cut_hides_no_loss(monkeypatch):
    short_cut, verdicts = losses._Search._is_plainly_harmless, []

    def noted(*arguments):
        verdicts.append(short_cut(*arguments))
        return verdicts[-1]

    def proven_harms(is_harmless):
        monkeypatch.setattr(losses._Search, "_is_plainly_harmless", is_harmless)
        found = losses.loss_findings(problem, planned, [NODE], Strategy.SPREAD, 0)
        return [(each.workload, each.why) for each in found if "there is no other" in each.why]

    harms = 0
    for seed in range(100):
        problem = random_problem(seed, nodes=24, replicas=3)
        given = (replace(each, given=True) for each in problem.workloads)
        problem = replace(problem, workloads=tuple(given))
        planned = plan(problem, time_limit=0)
        expected = proven_harms(lambda *arguments: False)
        assert proven_harms(noted) == expected, seed
        harms += len(expected)
    assert harms > 10
    assert verdicts.count(True) > 50
