import pytest

from roost.inputs.names import movable
from roost.model import InputError, Problem, WorkloadInfo

PROBLEM = Problem((), tuple(WorkloadInfo(name=name) for name in ("shop/api", "billing/web")))


def test_a_short_name_never_reaches_outside_the_namespace():
    assert movable(PROBLEM, ["api"], "shop") == {"shop/api"}
    assert movable(PROBLEM, ["web"]) == movable(PROBLEM, ["billing/web"], "shop") == {"billing/web"}
    with pytest.raises(InputError, match="shop/web"):
        movable(PROBLEM, ["web"], "shop")
