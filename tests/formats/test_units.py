import pytest

from roost.formats.units import parse_bytes, parse_cpus
from roost.model import InputError, Origin

HERE = Origin("", "app.yml", 7)


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (512, 512),
        ("512b", 512),
        ("128m", 128 * 2**20),
        ("128 MiB", 128 * 2**20),
        ("1.5GB", 1610612736),
        ("4g", 4 * 2**30),
        ("4Gi", 4 * 2**30),
        ("0.1k", 102),
        (1e3, 1000),
    ],
)
def test_bytes_are_powers_of_1024(written, expected):
    assert parse_bytes(written, HERE) == expected


@pytest.mark.parametrize(
    ("written", "expected"), [(2, 2 * 10**9), (0.29, 290_000_000), (".5", 500_000_000), (1e-9, 1)]
)
def test_cpus_are_exact(written, expected):
    assert parse_cpus(written, HERE) == expected


@pytest.mark.parametrize("parse", [parse_bytes, parse_cpus])
@pytest.mark.parametrize(
    "written", ["", "lots", "-1", "1e999", "1/2", "٣", None, True, [1], float("nan"), 2**200]
)
def test_what_is_not_an_amount_is_refused_at_its_line(parse, written):
    with pytest.raises(InputError, match=r"^app\.yml:7: "):
        parse(written, HERE)


def test_millicpus_get_dockers_spelling():
    with pytest.raises(InputError, match=r"mean `0\.25`"):
        parse_cpus("250m", HERE)


def test_less_than_a_nano_cpu_is_refused():
    with pytest.raises(InputError, match="too precise"):
        parse_cpus("0.0000000001", HERE)
