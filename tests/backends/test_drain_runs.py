"""The loop of `roost drain --apply`, in a cluster that is only in memory."""

import asyncio
import time
from collections import Counter
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from roost.backends.draining import runner
from roost.backends.draining.cluster import DrainStopped, NodeMark, Setback, Sight
from roost.backends.draining.runner import DrainRunner, DrainSettings
from roost.backends.swarm.draining import _insist_on_a_quorum
from roost.model import MovePolicy, NodeState, Problem, Strategy
from roost.model.drain import DrainRequest
from tests.engine.test_rebalancing import node, service

READY, PAUSE = NodeState.READY, NodeState.PAUSE


class Cluster:
    """`during` is called in place of the command, and `ran` has the nodes that it was run for."""

    def __init__(self):
        self.settings, self.marks, self.cpus = dict.fromkeys("abc", READY), {}, {}
        self.workloads, self.short, self.said = [], set(), []
        self.ran, self.out, self.most_out = [], 0, 0
        self.during = self.on_empty = lambda name: None
        self.makes_replicas = True

    async def recover(self):
        pass

    async def look(self):
        self.nodes = [node(n, self.cpus.get(n, 100), state=s) for n, s in self.settings.items()]
        marks = {name: self.marks.get(name) for name in self.settings}
        problem = Problem(tuple(self.nodes), tuple(self.workloads))
        return Sight(problem, dict(self.settings), marks, frozenset(self.short), lambda _: "")

    async def set_node(self, name, state, mark):
        self.settings[name], self.marks[name] = state or self.settings[name], mark

    async def move(self, step):
        (move,) = step
        workload, target = self.workloads[move.workload], self.nodes[move.target].name
        running = Counter(workload.running) - Counter([self.nodes[move.source].name])
        if self.makes_replicas:
            running[target] += 1
        else:
            self.short.add(workload.name)
        self.workloads[move.workload] = replace(workload, running=dict(running))
        return [target * self.makes_replicas]

    async def empty(self, names, stops):
        for name in names:
            self.on_empty(name)

    async def await_return(self, name):
        return name in self.settings

    async def run_for(self, name, command):
        self.ran.append(name)
        self.out += 1
        await asyncio.sleep(0)
        self.most_out, self.out = max(self.most_out, self.out), self.out - 1
        if (work := self.during(name)) is not None:
            await work
        return 0

    def start(self, names, rolling=True):
        settings = DrainSettings(
            run="same", strategy=Strategy.SPREAD, time_limit=600, timeout=0, command="reboot"
        )
        request = DrainRequest(nodes=tuple(names), rolling=rolling)
        return DrainRunner(self, request, settings, self.said.append).run()

    def drain(self, names, **options):
        asyncio.run(self.start(names, **options))

    def leave_closed(self, name, was=READY):
        self.settings[name], self.marks[name] = PAUSE, NodeMark("other", False, was, 0)


@pytest.fixture
def cluster(monkeypatch):
    monkeypatch.setattr(runner, "_run_for", (cluster := Cluster()).run_for)
    return cluster


@pytest.mark.parametrize(("hours", "ran"), [(1, "cb"), (25, "cab")])
def test_a_node_that_was_done_long_ago_is_done_again(cluster, hours, ran):
    cluster.marks["a"] = NodeMark("same", True, READY, int(time.time()) - hours * 3600)
    cluster.leave_closed("c")
    cluster.drain("abc")
    assert "".join(cluster.ran) == ran
    assert (set(cluster.settings.values()), set(cluster.marks.values())) == ({READY}, {None})


def test_nodes_that_were_left_closed_are_not_rebooted_together(cluster):
    cluster.leave_closed("a")
    cluster.leave_closed("b")
    cluster.drain("abc")
    assert (sorted(cluster.ran), cluster.most_out) == (["a", "b", "c"], 1)


def test_a_node_ends_as_its_operator_last_set_it(cluster):
    cluster.leave_closed("a", was=PAUSE)
    cluster.settings |= {"a": READY, "b": PAUSE}
    cluster.drain("ab")
    assert cluster.settings == {"a": READY, "b": PAUSE, "c": READY}
    assert "b is back, and closed as it was before." in cluster.said


def test_a_node_that_was_since_drained_for_good_is_not_opened(cluster):
    cluster.leave_closed("a")
    cluster.drain("a", rolling=False)
    cluster.drain("abc")
    assert cluster.settings["a"] is PAUSE


def test_a_node_is_left_to_a_later_drain(cluster):
    cluster.during = cluster.leave_closed
    with pytest.raises(DrainStopped, match="taken over a"):
        cluster.drain("ab")
    assert (cluster.settings["a"], cluster.ran) == (PAUSE, ["a"])
    cluster.during = lambda name: cluster.start(name, rolling=False)
    with pytest.raises(DrainStopped, match="taken over a"):
        cluster.drain("ab")
    assert cluster.settings["a"] is PAUSE


def test_the_end_of_one_drain_spares_the_mark_that_another_opens_its_node_by(cluster):
    cluster.during = lambda name: cluster.leave_closed("a") if name == "b" else None
    cluster.drain("ab")
    assert cluster.marks["a"].run == "other"


def test_no_command_is_run_for_a_node_that_has_left(cluster):
    cluster.on_empty = lambda name: name == "a" and cluster.settings.pop(name)
    cluster.drain("ab")
    assert (cluster.ran, "a has left the cluster." in cluster.said) == (["b"], True)


def test_many_moves_that_make_room_are_not_taken_for_a_standstill(cluster):
    cluster.cpus = dict.fromkeys("abc", 16)
    small = service("small", "b" * 8 + "c" * 8, move=MovePolicy.STOP_FIRST)
    cluster.workloads = [service("big", "a", cpus=16), small]
    cluster.drain("a", rolling=False)
    assert "a" not in cluster.workloads[0].running


def test_a_replica_that_is_stopped_and_never_made_again_stops_the_drain(cluster):
    cluster.workloads = [service("x", "aab", move=MovePolicy.STOP_FIRST)]
    cluster.makes_replicas = False
    with pytest.raises(DrainStopped, match="not all the replicas of x"):
        cluster.drain("a", rolling=False)
    assert cluster.workloads[0].running == {"a": 1, "b": 1}


def test_a_manager_that_another_drain_is_about_to_reboot_does_not_count_for_the_quorum():
    def manager(name, availability="active", mark=""):
        return SimpleNamespace(
            id=name,
            spec=SimpleNamespace(availability=availability, labels={"roost.drain": mark}),
            status=SimpleNamespace(state="ready"),
            manager_status=SimpleNamespace(reachability="reachable"),
        )

    def check(*first):
        nodes = {"a": manager("a", *first), "b": manager("b"), "c": manager("c")}
        _insist_on_a_quorum(SimpleNamespace(nodes=nodes, node_name=str), ["b"])

    check("drain")
    check("drain", "x.done.drain.1")
    with pytest.raises(DrainStopped, match="the quorum needs a"):
        check("drain", "x.closed.ready.1")


@pytest.mark.parametrize("setbacks", range(8))
def test_it_gives_up_only_with_a_replica_still_on_the_node(cluster, setbacks):
    cluster.workloads.append(service("web", "a"))
    left, move = iter(range(setbacks)), cluster.move

    async def move_at_last(step):
        for _ in left:
            raise Setback("b went down")
        return await move(step)

    cluster.move = move_at_last
    try:
        cluster.drain("a", rolling=False)
    except DrainStopped as why:
        said = str(why)
    else:
        said = ""
    is_still_there = "a" in cluster.workloads[0].running
    assert said == "a could not be emptied: b went down" * is_still_there
    assert is_still_there == (setbacks > 5)
