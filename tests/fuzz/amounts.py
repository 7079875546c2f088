"""Kubernetes' quantities and Docker's units, against plain decimal arithmetic."""

import math
import re
from contextlib import suppress
from decimal import Context, Decimal, InvalidOperation, localcontext

from roost.formats.kubernetes.quantities import model_amount, spell, thousandths
from roost.formats.units import parse_bytes, parse_cpus
from roost.formats.yaml_scalars import Dialect, resolve_scalar
from roost.model import CPU, MEMORY, UNLIMITED, InputError, Origin
from tests.fuzz import text_of

SEEDS = ["250m", "1.5Gi", "1e3", "+.5E-2", "4 GB", "12n", "-0", "1.k", "0x10", "0.000000001", "8Ei"]
WORDS = ["Ki", "Mi", "Ei", "kb", "e-", "e999", "999999999", ".inf", ".nan", "\u0661", "\u212a"]
SUFFIXES = {
    **{f"{letter}i": Decimal(1024**power) for power, letter in enumerate("KMGTPE", 1)},
    **{letter: Decimal(1000) ** power for power, letter in enumerate("num kMGTPE", -3)},
}
HERE = Origin("", "app.yml", 3)


def check(data):
    text = text_of(data)
    with localcontext(Context(prec=400, traps=[InvalidOperation])):
        for value in (text, resolve_scalar(text, Dialect.KUBERNETES)):
            if value is not None and not isinstance(value, bool):
                check_quantity(value, str(value).strip())
            check_units(value, str(value).strip().lower())


def check_quantity(value, text):
    try:
        amount = thousandths(value)
    except ValueError as error:
        assert not re.fullmatch(r"[0-9]{1,18}(\.[0-9]{1,9})?([mkMG]|[KMG]i)?", text)
        if meant := re.search(r"did you mean (\S+)\?$", str(error)):
            thousandths(meant[1])
        return
    suffix = next((each for each in SUFFIXES if text.endswith(each)), "")
    exact = Decimal(text.removesuffix(suffix))
    if not exact or -150 < exact.adjusted() < 40:
        assert amount == math.ceil(exact * SUFFIXES.get(suffix, 1) * 1000)
    elif exact < 1:
        assert amount == 1
    else:
        assert model_amount(MEMORY, amount) == UNLIMITED
    for resource in (CPU, MEMORY):
        assert 0 <= model_amount(resource, amount) <= UNLIMITED
        if amount < 10**40:
            assert thousandths(spell(resource, amount)) == amount


def check_units(value, text):
    size = cpus = None
    with suppress(InputError):
        size = parse_bytes(value, HERE)
    with suppress(InputError):
        cpus = parse_cpus(value, HERE)
    if size is None:
        assert (
            not re.fullmatch(r"[0-9]{1,6}(\.[0-9]{1,9})?[kmg]?b?", text) or not str(value).isascii()
        )
    else:
        number = text.rstrip("kmgtpib ")
        power = " kmgtp".find(text[len(number) :].strip(" ib") or " ")
        assert size == int(Decimal(number) * 1024**power) <= UNLIMITED
    if cpus is None:
        assert not re.fullmatch(r"[0-9]{1,6}(\.[0-9]{1,9})?", text)
    else:
        assert cpus == Decimal(text) * 10**9 <= UNLIMITED
