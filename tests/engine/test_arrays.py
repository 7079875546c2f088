"""The selection that every choice goes through, against sorting everything."""

import numpy as np
import pytest

from roost.engine.arrays import best


@pytest.mark.parametrize("count", [1, 2, 7, 30, 5000])
@pytest.mark.parametrize("distinct", [1, 3, 200, 10**6])
def test_the_best_are_the_first_of_a_full_sort(count, distinct):
    dice = np.random.default_rng(count)
    keys = [dice.integers(2, size=20_000), dice.integers(distinct, size=20_000) * 0.5]
    candidates = (dice.random(20_000) < 0.9).nonzero()[0]
    ranked = sorted(candidates.tolist(), key=lambda node: (keys[0][node], keys[1][node], node))
    assert best(candidates, keys, count).tolist() == ranked[:count]
