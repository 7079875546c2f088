import pytest

from roost.formats.taints import parse_taint, parse_toleration
from roost.model import InputError, Origin, Taint, TaintEffect

HERE = Origin("", "cluster.yml", 3)


@pytest.mark.parametrize(
    ("text", "taint"),
    [
        ("gpu", Taint("gpu")),
        ("dedicated=ml", Taint("dedicated", "ml")),
        (
            "example.com/spot:PreferNoSchedule",
            Taint("example.com/spot", "", TaintEffect("PreferNoSchedule")),
        ),
        ("a=b:NoExecute", Taint("a", "b", TaintEffect.NO_EXECUTE)),
    ],
)
def test_taints(text, taint):
    assert parse_taint(text, HERE) == taint


@pytest.mark.parametrize(
    ("text", "words"),
    [("", "KEY=VALUE"), ("a==b", "KEY=VALUE"), ("a:NoShedule", "`NoSchedule`"), ("a:b", "use No")],
)
def test_bad_taints(text, words):
    with pytest.raises(InputError, match=f"^cluster.yml:3: .*{words}"):
        parse_taint(text, HERE)


def test_a_toleration_covers_whatever_it_leaves_out():
    taint = Taint("gpu", "a100", TaintEffect.NO_EXECUTE)
    texts = ["gpu", "gpu=a100", "gpu:NoExecute", "gpu=t4", "gpu=", "gpu:NoSchedule", "cpu"]
    assert [text for text in texts if parse_toleration(text, HERE).covers(taint)] == texts[:3]
