"""What the controller, the gateway and the scheduler share."""

import time

import pytest

from roost.runtime import log
from roost.runtime.logs import why_failed
from roost.runtime.timing import Deadline


@pytest.mark.parametrize("clock", ["monotonic", "time"])
def test_a_deadline_passes_by_either_clock(monkeypatch, clock):
    deadline, later = Deadline(1000), getattr(time, clock)() + 1001
    assert not deadline.has_passed
    monkeypatch.setattr(time, clock, lambda: later)
    assert deadline.has_passed


def test_a_fault_is_named_by_its_place_and_quotes_nothing():
    class Unprintable:
        def __str__(self):
            raise KeyError("PASSWORD=secret")

    with pytest.raises(KeyError) as raised:
        log("event", field=Unprintable())
    said = why_failed(raised.value, (OSError,))
    assert said.startswith("a fault in roost: KeyError at runtime/logs.py:")
    assert "secret" not in said
    assert why_failed(OSError("it is down"), (OSError,)) == "it is down"
