"""Types files as people save them."""

import time

import pytest

from roost.formats import types_file
from roost.formats.sources import Source
from roost.formats.types_file import read_types
from roost.model import CPU, MEMORY, NANO, InputError, keys
from roost.model.sizing import price_of

CLEAN = """name,price,cpus,memory,zones,max,nvidia.com/gpu,label:disk
s,0.17,1.5,4Gi,a b,2,,
l,1250,8,32Gi,,,1,ssd
"""


def read(text, file="types.csv"):
    return read_types([Source(file, text)])


def test_a_clean_file():
    small, large = read(CLEAN)
    assert (str(price_of(small.price)), small.zones, small.most) == ("0.17", ("a", "b"), 2)
    assert (small.node.capacity[CPU], small.node.capacity[MEMORY]) == (1.5 * NANO, 4 * 2**30)
    assert "nvidia.com/gpu" not in small.node.capacity
    assert (
        large.node.capacity["nvidia.com/gpu"],
        large.node.attributes[keys.NODE_LABEL + "disk"],
    ) == (1, "ssd")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";")
        .replace("0.17", "0,17")
        .replace("1.5", "1,5")
        .replace("1250", "1.250"),
        CLEAN.replace(",", "\t").replace("a b", "a,b"),
        "Prices, July\n\n" + CLEAN.replace("\ns", "\n,,,,\n\ns") + ",,,\n",
        CLEAN + "Total,1250.17,9.5,36Gi,,2,1,\n",
        f"```csv\n{CLEAN}```\n",
        CLEAN.replace("name,", "name,Network Gbps,monthly,price/day,")
        .replace("\ns,", "\ns,12.5,124.1,4,")
        .replace("\nl,", "\nl,25,0.5,30000,"),
        "sep=;\n" + CLEAN.replace(",", " ; "),
        CLEAN.partition("\n")[0].upper() + "\n" + CLEAN.partition("\n")[2],
        CLEAN.replace("0.17", "$0.17").replace("1250", '"$1,250.00"').replace("4Gi", "4 GiB"),
        CLEAN.replace("\n", ",,\n")
        .replace("disk,,", "disk,notes,")
        .replace("ssd,,", "ssd,the big one,"),
        "types:\n- {name: s, price: 0.17, cpus: 1.5, memory: 4Gi, zones: [a, b], max: 2}\n"
        "- {name: l, price: 1250, cpus: 8, memory: 32Gi,"
        " resources: {nvidia.com/gpu: 1}, labels: {disk: ssd}}",
    ],
)
def test_it_is_the_same_however_it_was_saved(text):
    assert read(text, "<stdin>") == read(CLEAN)


@pytest.mark.parametrize(
    ("text", "line", "complaint"),
    [
        (CLEAN.replace("0.17", "-0.17"), 2, "below zero"),
        (CLEAN.replace("1250", ""), 3, "`l` has no price"),
        (CLEAN.replace("1250", "on request"), 3, "not a price"),
        (CLEAN.replace("1250", "nan"), 3, "not a price"),
        ('name,price,cpus,memory\ns,"1,250",2,4g', 2, "ambiguous"),
        ("name;price;cpus;memory\n\ns;1.250;2;4g", 3, "ambiguous"),
        ("name,price,cpus,memory\ns,0,17,2,4g", 2, "more cells"),
        (CLEAN.replace("0.17", "$0.17").replace("1250", "1250 €"), 3, "another currency"),
        (CLEAN + "s,0.2,1,1g,b", 4, "listed twice"),
        (CLEAN.replace("cpus", "vcpus"), 1, "no column `cpus`"),
        (CLEAN.replace("max", "Price"), 1, "two columns"),
        (CLEAN.replace("4Gi", "4"), 2, "Did you mean `4g`"),
        (CLEAN.replace("1.5", ""), 2, "`s` has no `cpus`"),
        (CLEAN.replace("\nl,", "\n\x1b[32ml,"), 3, "control character"),
        ("types:s", 1, "has a list under"),
        ("type,cost\ns,1", 1, "No row has the headings"),
        ("types:\n- name: s\n  cpus: 2", 2, "has no price"),
    ],
)
def test_a_fault_is_named_with_its_line(text, line, complaint):
    with pytest.raises(InputError, match=complaint) as caught:
        read(text, "<stdin>")
    assert caught.value.origin.line == line


def test_many_empty_rows_and_many_rows_of_one_name_take_no_quadratic_time():
    rows = "".join(f"s,1,1,1g,z{n}\n" for n in range(8000))
    began = time.process_time()
    assert len(read("name,price,cpus,memory,zones" + "\n" * 16_000 + rows)) == 8000
    assert time.process_time() - began < 4


def test_past_the_limit_no_type_is_read(monkeypatch):
    monkeypatch.setattr(types_file, "MAX_TYPES", 1)
    with pytest.raises(InputError, match=r"types\.csv:3: There can be at most 1 types"):
        read(CLEAN.replace("0.17", "bad"))
