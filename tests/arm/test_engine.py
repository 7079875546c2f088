"""The engine on 32-bit ARM, where NumPy's indexes and default integers are half as wide.

`ROOST_ARM_SEEDS` says how many random problems to try.
"""

import json
import os
import subprocess
import sys

import pytest

from tests.labs.arm import ROOT, run_on_arm

pytestmark = [pytest.mark.lab, pytest.mark.usefixtures("arm_programs")]

SEEDS = int(os.environ.get("ROOST_ARM_SEEDS", "8"))
ENGINE_TESTS = ("tests/engine", "tests/analysis", "tests/backends/swarm/test_allocate.py")
# Each needs more problems, or larger, than there is time to emulate.
TOO_LONG = (
    "test_a_conflict_keeps_the_replica_out_and_needs_each_of_its_rules",
    "test_every_plan_is_replayed_and_the_same_each_time",
    "test_from_any_cluster_the_steps_are_verified_and_cost_no_more_than_before",
    "test_the_bound_on_nodes_is_never_above_a_placement_of_the_same_replicas",
    "test_a_large_answer_mixes_types",
    "test_larger_plans_pass_the_verifier",
    "test_daemons_limits_and_peers_all_count",
    "test_room_for_a_loss_is_bought_though_smaller_replicas_take_the_first_of_it",
    "test_without_the_solver_more_is_still_placed",
    "test_every_soft_rule_is_met_in_a_nearly_full_cluster",
    "test_fixes_are_repeatable_and_change_only_the_advice",
    "test_each_fix_places_the_replicas_at_no_cost_to_others",
    "test_memory_does_not_grow_with_churn",
    "test_the_short_cut_hides_no_loss",
    "test_tiny_problems_nearly_always_get_the_best_end_in_the_fewest_moves",
)


def test_the_lab_is_like_a_board():
    facts = "platform.machine(), numpy.dtype(numpy.intp), importlib.util.find_spec('highspy')"
    done = run_on_arm("-c", f"import importlib.util, numpy, platform; print({facts})")
    assert done.stdout.split() == ["armv7l", "int32", "None"], done.stderr


@pytest.mark.parametrize("inputs", [["examples"], ["random", str(SEEDS)]], ids=lambda each: each[0])
def test_it_answers_as_this_machine_does(inputs):
    command = "-m", "tests.arm.answers", *inputs
    here = subprocess.run([sys.executable, *command], cwd=ROOT, capture_output=True, text=True)
    assert here.returncode == 0, here.stderr
    there = run_on_arm(*command)
    assert there.returncode == 0, there.stderr
    ours, theirs = (dict(map(json.loads, each.stdout.splitlines())) for each in (here, there))
    assert len(ours) >= 8
    assert list(theirs) == list(ours)
    for question, answer in ours.items():
        assert theirs[question] == answer, question


def test_the_engines_own_tests_pass(tmp_path):
    done = run_on_arm(
        *("-m", "pytest", *ENGINE_TESTS, "-q", "--tb=short", f"--basetemp={tmp_path}"),
        *("-m", "not lab", "-k", f"not ({' or '.join(TOO_LONG)})"),
        *("-p", "no:cacheprovider", "-p", "tests.arm.slow_clock"),
        CI="",  # The solver's tests are rightly skipped there.
        PYTEST_ADDOPTS="",
        PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
        ROOST_TEST_SEEDS=str(max(SEEDS, 20)),  # With fewer, some tests meet no case of their kind.
    )
    assert done.returncode == 0, done.stdout + done.stderr
