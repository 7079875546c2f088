"""The soak's checks fire, and a blow excuses no more than it has caused."""

import pytest

from tests.backends.swarm.soak.history import NEVER, History, Life, Span
from tests.backends.swarm.soak.verdicts import MOMENT, faults


def life(service, node, start=0, end=NEVER, *, slot=1, revision="0", **more):
    key = f"{service}{slot}{node}{start}"
    return Life(
        start, end, id=key, node=node, service=service, slot=slot, revision=revision, **more
    )


def api(slot, node, start=0, end=NEVER, **more):
    return life("api", node, start, end, slot=slot, healthy_at=start + 3, **more)


def found(history):
    return [fault.partition(":")[0].partition(" at ")[0] for fault in faults(history)]


@pytest.mark.parametrize(
    ("seconds", "given", "is_excused"),
    [
        (1, {"stock_deploys": []}, False),
        (1, {"stock_deploys": [Span(102, 103)]}, False),
        (1, {}, True),
        (MOMENT + 1, {}, False),
        (MOMENT + 1, {"stalls": [Span(101, 110)]}, True),
        (500, {"controllers": [Span(0, 99), Span(595)]}, True),
        (1, {"stock_deploys": [Span(10, 11)]}, False),
    ],
)
def test_only_the_moment_after_a_stock_deploy_may_be_without_data(seconds, given, is_excused):
    given = {"stock_deploys": [Span(100, 101)], "controllers": [Span(0)]} | given
    history = History([life("db", "pi", 101, 101 + seconds, has_data=False)], **given)
    assert found(history) == ([] if is_excused else ["without its data"])


@pytest.mark.parametrize("is_unheld", [False, True])
@pytest.mark.parametrize(
    ("given", "is_upset"),
    [
        ({"leader_changes": [100]}, False),
        ({"stock_deploys": [Span(99)]}, False),
        ({"stock_deploys": [Span(99), Span(100)]}, True),
        ({"stock_deploys": [Span(99)], "leader_changes": [100]}, True),
        ({"stock_deploys": [Span(10)], "leader_changes": [100]}, False),
    ],
)
def test_only_an_upset_stock_rollout_excuses_a_second_writer(is_unheld, given, is_upset):
    second = life("db", "nas", 101, 110, is_unheld=is_unheld)
    history = History([life("db", "nas", 0, 102), second, life("db", "nas", 110)], **given)
    assert found(history) == ([] if is_unheld and is_upset else ["two writers"])


def test_hard_rules():
    lives = [life("a", "pi"), life("b", "pi", 5, 6), life("picky", "jetson-nano")]
    lives += [life("web", "nas"), life("web", "nas", slot=2), life("a", "pi", 7, slot=2)]
    assert found(History(lives)) == ["on a forbidden node", "not separate", "not separate"]


@pytest.mark.parametrize(
    ("newcomer", "is_costly"),
    [
        (api(4, "nuc", 90), False),
        (api(4, "nuc", 98), True),
        (api(1, "nuc", 98), True),
        (api(1, "nuc", 98, revision="1"), False),
        (api(2, "nuc", 98, revision="1"), True),
    ],
)
def test_a_task_may_go_once_its_heir_is_healthy_or_in_its_own_rollout(newcomer, is_costly):
    lives = [api(1, "pi", 0, 100), api(2, "nas"), api(3, "nas"), newcomer]
    assert found(History(lives)) == ["a move left 2 of 3 healthy"] * is_costly


@pytest.mark.parametrize("blow", ["drained", "unplugged"])
def test_a_blow_excuses_only_the_tasks_of_its_own_node(blow):
    history = History([api(1, "pi", 0, 100), api(2, "nas", 0, 100), api(3, "nuc")])
    getattr(history, blow)["nas"].append(Span(99.9, 200))
    (fault,) = faults(history)
    assert "api.1" in fault


@pytest.mark.parametrize(("crashed_at", "is_costly"), [(99, False), (90, True)])
def test_a_move_must_heed_a_crash_that_it_can_know_of(crashed_at, is_costly):
    victim = api(2, "nas", 0, crashed_at)
    lives = [api(1, "pi", 0, 100), victim, api(3, "nas"), api(4, "nuc", 80)]
    assert len(found(History(lives, crashed={victim.id}))) == is_costly


@pytest.mark.parametrize(("surplus", "costly"), [(set(), 2), ({"first"}, 1)])
def test_a_stock_deploy_accounts_only_for_the_task_that_its_count_removed(surplus, costly):
    lives = [api(1, "pi", 0, 100, task="first"), api(2, "pi", 0, 101), api(3, "nas")]
    history = History(lives, stock_deploys=[Span(99, 100)], surplus=surplus)
    assert len(found(history)) == costly
