from roost.engine import plan
from roost.engine.search.quorums import with_whole_gangs
from roost.model import CPU, NodeInfo, Origin, Problem, Request, WorkloadInfo, keys
from roost.model.admission import Quorum


def test_late_gangs_go_at_once_and_none_starts_in_part():
    node = NodeInfo("n", {keys.NODE_NAME: "n"}, capacity={CPU: 5})
    gangs = tuple(
        WorkloadInfo(
            name=f"g{number}",
            attributes={},
            replicas=3,
            requests=(Request(CPU, 1),),
            quorum=Quorum(f"g{number}", 3, Origin("")),
        )
        for number in range(40)
    )
    plans = []

    def late(problem):
        plans.append(plan(problem, time_limit=0))
        return plans[-1]

    found = with_whole_gangs(Problem((node,), gangs), late)
    assert sorted(each.unplaced for each in found.outcomes) == [0] + [3] * 39
    assert found.timed_out
    assert len(plans) <= 4
