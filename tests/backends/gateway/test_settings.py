"""A gateway that is set up so that it can't work says why."""

from unittest.mock import Mock

import pytest

from roost.backends.gateway import versions
from roost.backends.gateway.http.listeners import Listener
from roost.backends.gateway.ledger import Ledger, LedgerTrouble
from roost.runtime import CannotListen


@pytest.mark.parametrize("password", ["a@hunter2", "hunter2/a"])
def test_a_password_that_libpq_would_split_is_refused_unquoted(password):
    with pytest.raises(LedgerTrouble, match="write @ as %40") as raised:
        Ledger(f"postgresql://me:{password}@db.invalid/roost")
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("url", ["roost.sock", "ssh://me@a"])
def test_an_address_that_cannot_be_listened_on(url):
    with pytest.raises(CannotListen, match="--listen takes unix://PATH or tcp://"):
        Listener(url, None)


def test_engines_that_share_no_version_of_the_api_are_named():
    """A lab's engines all have one version, so these are made up."""

    def fleet(**ranges):
        engines = {}
        for name, (oldest, newest) in ranges.items():
            engines[name] = Mock(oldest_api=oldest, client=Mock(api_version=newest))
            engines[name].name = name
        return Mock(engines=engines)

    assert versions.mismatch(fleet(a=("1.12", "1.44"), b=("1.44", "1.52"), c=("", ""))) is None
    said = versions.mismatch(fleet(a=("1.12", "1.41"), b=("1.44", "1.52")))
    assert said.startswith("a speaks Docker's API only up to 1.41, and b only from 1.44")
