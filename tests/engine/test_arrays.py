"""The selection that every choice goes through, against sorting everything."""

import numpy as np
import pytest

from roost.engine.arrays import best, best_one
from roost.engine.state.nodes import Domains


@pytest.mark.parametrize("count", [1, 2, 7, 30, 5000])
@pytest.mark.parametrize("distinct", [1, 3, 200, 10**6])
def test_the_best_are_the_first_of_a_full_sort(count, distinct):
    dice = np.random.default_rng(count)
    keys = [dice.integers(2, size=20_000), dice.integers(distinct, size=20_000) * 0.5]
    candidates = (dice.random(20_000) < 0.9).nonzero()[0]
    ranked = sorted(candidates.tolist(), key=lambda node: (keys[0][node], keys[1][node], node))
    assert best(candidates, keys, count).tolist() == ranked[:count]


@pytest.mark.parametrize("share", [0, 0.02, 0.9])
def test_the_best_one_of_a_mask_is_the_first_of_a_full_sort(share):
    for dice in map(np.random.default_rng, range(20)):
        keys = [dice.integers(30, size=300), dice.integers(3, size=300) * 0.5]
        among = dice.random(300) < share
        ranked = sorted(among.nonzero()[0], key=lambda node: (keys[0][node], keys[1][node], node))
        assert best_one(among, keys) == ranked[:1]


@pytest.mark.parametrize("count", [1, 4, 9, 50])
@pytest.mark.parametrize("sizes", [(8, 8, 8), (9, 7, 3), (30, 2, 1, 5)])
def test_the_lowest_of_each_domain_however_uneven_they_are(sizes, count):
    dice = np.random.default_rng(count)
    zone_of = dice.permutation(np.repeat(range(len(sizes)), sizes))
    zones, key = Domains(zone_of.tolist()), dice.random(len(zone_of))
    rows = zones.split(np.ones(len(key), bool)).lowest(key, count)
    padded = [sorted(key[zone_of == zone]) + [np.inf] * count for zone in zones.values]
    assert rows.tolist() == [row[: min(count, max(sizes))] for row in padded]
