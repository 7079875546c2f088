import importlib

import pytest

from tests.fuzz import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_a_target_passes_its_seeds(name, request):
    target = importlib.import_module(f"tests.fuzz.{name}")
    if hasattr(target, "close"):
        request.addfinalizer(target.close)
    assert target.SEEDS
    for seed in target.SEEDS:
        target.check(seed.encode())
