"""Repair against brute force, and on clusters with no room to spare."""

import json
import os
from collections import Counter

import pytest
from msgspec.structs import replace

from benchmarks.tight_clusters import TightCluster
from roost.engine import plan
from roost.engine.repair import search
from roost.engine.verify import Replay, verify
from roost.formats.load import load_problem
from roost.formats.reading import Options
from roost.model import CPU, Mode, Node, Problem, Request, Workload, keys
from tests.engine.brute_force import end_states
from tests.engine.naive import Naive
from tests.engine.problems import tiny_problem

SEEDS = range(int(os.environ.get("ROOST_TEST_SEEDS", "300")))


def score(problem, replicas):
    """Replicas by priority, then the soft cost."""
    empty = [replace(w, running={}) for w in problem.workloads]
    replay = Replay(Problem(problem.nodes, tuple(empty)))
    for workload, node in replicas:
        replay.add(workload, node)
    placed = Counter(problem.workloads[workload].priority for workload, _ in replicas)
    priorities = sorted({w.priority for w in problem.workloads}, reverse=True)
    staying = (i for i, w in enumerate(problem.workloads) if not w.terminating)
    return *(placed[priority] for priority in priorities), -sum(map(replay.soft_cost, staying))


def test_replicated_workloads_get_what_brute_force_finds():
    compared, worse = 0, []
    for seed in SEEDS:
        problem = tiny_problem(seed)
        result = plan(problem)
        if result.removals or any(w.mode is not Mode.REPLICATED for w in problem.workloads):
            continue
        naive, compared = Naive(problem), compared + 1
        best = max(score(problem, state) for state in end_states(naive))
        if (found := score(problem, naive.end_of(result))) != best:
            worse.append((seed, found, best))
    assert compared > len(SEEDS) / 4
    assert not worse


def tight_problem(folder, size, fill, seed):
    cluster = TightCluster(size, fill, seed)
    for name, items in (("nodes", cluster.nodes), ("work", cluster.deployments)):
        listed = {"apiVersion": "v1", "kind": "List", "items": items}
        (folder / f"{name}.json").write_text(json.dumps(listed))
    return load_problem([str(folder / "work.json")], [str(folder / "nodes.json")], Options())


def left_out(problem, **options):
    result = plan(problem, **options)
    verify(problem, result)
    return sum(outcome.unplaced for outcome in result.outcomes)


def test_a_full_cluster_is_filled(tmp_path):
    problem = tight_problem(tmp_path, 12, 1, seed=1)
    assert left_out(problem, time_limit=0)
    assert not left_out(problem, time_limit=600)


def sized(name, cpus):
    return Workload(name=name, requests=(Request(CPU, cpus),))


def nodes(*cpus):
    return tuple(Node(f"n{i}", {keys.NODE_NAME: f"n{i}"}, {CPU: n}) for i, n in enumerate(cpus))


def test_the_solver_proves_what_no_bound_shows():
    work = tuple(sized(f"w{i}", cpus) for i, cpus in enumerate((6, 6, 5)))
    (short,) = (o for o in plan(Problem(nodes(10, 10), work)).outcomes if o.unplaced)
    assert short.proven


@pytest.mark.parametrize("seed", [2, 3])
def test_swaps_alone_never_do_worse(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(search, "has_solver", lambda: False)
    problem = tight_problem(tmp_path, 30, 1, seed)
    assert left_out(problem, time_limit=600) < left_out(problem, time_limit=0)
