"""The short cuts past harmless losses hide none that a plan without the node proves."""

from msgspec.structs import replace

from roost.analysis.check.deadline import CheckDeadline
from roost.analysis.check.losses import Losses
from roost.analysis.end_state import settled, without
from roost.engine import plan
from roost.model import NODE, Mode, Strategy
from tests.engine.problems import random_problem


def test_the_short_cut_hides_no_loss():
    harms = harmless = 0
    for seed in range(60):
        problem = random_problem(seed, nodes=24, replicas=3)
        given = (replace(each, given=True) for each in problem.workloads)
        problem = replace(problem, workloads=tuple(given))
        planned = plan(problem, time_limit=0)
        after = settled(problem, planned, keep_wanting=False)
        per_node = {each.name for each in after.workloads if each.mode is not Mode.REPLICATED}
        losses = Losses(problem, planned, [NODE], Strategy.SPREAD, CheckDeadline(600))
        losses.try_each()
        reported = {each.workload for each in losses.findings()}
        for node in range(len(problem.nodes)):
            outcomes = plan(without(after, [node]), time_limit=0).outcomes
            stranded = {each.name for each in outcomes if each.unplaced and each.proven} - per_node
            assert stranded <= reported, (seed, node)
            harms, harmless = harms + bool(stranded), harmless + (not stranded)
    assert min(harms, harmless) > 10
