"""`${…}` against `string.Template`, and against its own laws."""

from collections import defaultdict
from string import Template

from roost.formats.compose.interpolation import Expansion, expand
from roost.model import InputError, Origin
from tests.fuzz import text_of

SEEDS = [
    "$A ${A}x $Ax $$A $",
    "${E:-d} ${E-d} ${N-d} ${A:+a} ${N+a}",
    "${N:-${E:-${A}}}",
    "${N:-slot-{{.Task.Slot}}} ${N:-{}",
    "${N:?set it} ${E?}",
    "${A/a/b}",
]
WORDS = ["${", "${N:-", "${A:+", "${E-", ":?", "$$", "$A", "}"]
VALUES = {"A": "hunter2 $E ${", "E": ""}
VARIABLES = {name: Expansion(text) for name, text in VALUES.items()}


def expanded(template):
    try:
        return expand(template, VARIABLES, Origin("", "app.yml", 3))
    except InputError as error:
        refusal = str(error)
    assert refusal.startswith("app.yml:3: ")
    assert "hunter2" not in refusal
    return None


def check(data):
    text = text_of(data)
    found = expanded(text)
    assert expanded(text.replace("$", "$$")) == Expansion(text)
    if (template := Template(text)).is_valid():
        assert found.text == template.substitute(defaultdict(str, VALUES))
        missing = [name for name in template.get_identifiers() if name not in VALUES]
        assert [each.name for each in found.unset] == missing
    if is_balanced(text) and text.count("${") < 40:
        for chosen in ("${N-%s}", "${N:-%s}", "${E:-%s}", "${E+%s}", "${A:+%s}"):
            assert expanded(chosen % text) == found
        for passed_over in ("${E-%s}", "${E:+%s}", "${N+%s}", "${E?%s}"):
            assert expanded(passed_over % text) == Expansion("")


def is_balanced(text):
    depth = 0
    for character in text:
        depth += (character == "{") - (character == "}")
        if depth < 0:
            return False
    return depth == 0
