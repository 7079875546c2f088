import pytest

from roost.formats.compose.dotenv import parse_dotenv
from roost.formats.compose.interpolation import Expansion, expand
from roost.model import NOWHERE, InputError

VARIABLES = {"SET": Expansion("v"), "EMPTY": Expansion("")}


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("$SET ${SET}x $SETx", "v vx "),
        ("${EMPTY:-d} ${EMPTY-d} ${NONE-d} ${SET:-d}", "d  d v"),
        ("${EMPTY:+a} ${EMPTY+a} ${NONE+a} ${SET:+a}", " a  a"),
        ("${NONE:-${EMPTY:-${SET}}}", "v"),
        ("${NONE:-slot-{{.Task.Slot}}}", "slot-{{.Task.Slot}}"),
        ("$$SET /^x$/ $", "$SET /^x$/ $"),
    ],
)
def test_expansion(template, text):
    assert expand(template, VARIABLES, NOWHERE).text == text


@pytest.mark.parametrize("template", ["${SET/a/b}", "${}", "${SET", "${N:-" * 500 + "}" * 500])
def test_bad_syntax_is_refused(template):
    with pytest.raises(InputError):
        expand(template, VARIABLES, NOWHERE)


def test_dotenv_forms():
    text = "# c\nexport A=1 # c\nB: x#y\nC='$A'\nD=\"$A\\n\\$A\nz\"\nSET\nNONE\nE=\nF=${A}2"
    found = {k: (v.text, o.line) for k, v, o in parse_dotenv(text, ".env", VARIABLES, {})}
    assert found == {
        "A": ("1", 2),
        "B": ("x#y", 3),
        "C": ("$A", 4),
        "D": ("1\n$A\nz", 5),
        "SET": ("v", 7),
        "E": ("", 9),
        "F": ("12", 10),
    }


@pytest.mark.parametrize("line", ["my hunter2", "KEY='hunter2", "KEY=${hunter2/}"])
def test_a_bad_dotenv_line_is_located_but_not_quoted(line):
    with pytest.raises(InputError, match=r"^\.env:2: ") as error:
        list(parse_dotenv(f"A=1\n{line}\n", ".env", {}, {}))
    assert "hunter2" not in str(error.value)


def test_a_dotenv_that_keeps_doubling_is_refused():
    with pytest.raises(InputError, match="4 MB"):
        list(parse_dotenv("A=x\n" + "A=$A$A\n" * 60, ".env", {}, {}))


@pytest.mark.parametrize(
    "start", ["A=x\n" + "A=$A$A\n" * 20, "A=" + "".join(f"$N{n}" for n in range(5000))], ids=len
)
def test_a_dotenv_that_keeps_copying_is_refused(start):
    with pytest.raises(InputError, match="16 MB"):
        list(parse_dotenv(start + "\nB=$A" * 1000, ".env", {}, {}))


def test_the_environment_beats_dotenv_and_a_stack_is_told_of_the_difference(read_web, write):
    write(".env", "N=2\nM=1g\n")
    keys = "deploy: {replicas: $N, resources: {reservations: {memory: $M}}}"
    reading = read_web(keys, environ={"N": "5"})
    assert (reading.workloads[0].replicas, reading.workloads[0].requests[0].amount) == (5, 2**30)
    assert reading.notes[-1].startswith("M came from an env file")


def test_named_env_files_replace_dotenv(read_web, write):
    write(".env", "N=2")
    write("a.env", "N=3")
    write("b.env", "N=4")
    assert read_web("scale: $N", env_files=("a.env", "b.env")).workloads[0].replicas == 4


def test_variables_that_placement_does_not_read_make_one_warning(read_web):
    reading = read_web("""
        environment: ["A=${A?set it}"]
        ports: ["${B}:${B}"]
        deploy: {resources: {limits: {memory: $C}}}
    """)
    [warning] = reading.warnings
    assert warning.origin.line == 4
    assert "A, B and C are not set" in warning.why


@pytest.mark.parametrize(
    "keys",
    [
        "deploy: {replicas: $X}",
        "deploy: {placement: {constraints: [node.labels.a==$X]}}",
        "deploy: {resources: {reservations: {memory: $X}}}",
        "mem_limit: ${X}",
        "ports: ['${X?which port}:80']",
        "x-roost: [{separate: $X}]",
        "environment: ['constraint:node==$X']",
        "extends: {file: $X, service: a}",
    ],
)
def test_a_variable_that_placement_needs_is_named(read_web, keys):
    with pytest.raises(InputError, match=r"^1\.yml:4: .*variable X"):
        read_web(keys)


def test_a_refusal_names_the_other_variables_to_set(read_web):
    with pytest.raises(InputError, match=r"Also not set: Y$"):
        read_web("deploy: {replicas: $X, resources: {reservations: {cpus: $Y}}}")


def test_an_unset_variable_that_leaves_a_valid_value_is_a_warning(read_web):
    reading = read_web("ports: ['${X}:80']")
    assert reading.workloads[0].ports == ()
    assert ["variable X is not set" in warning.why for warning in reading.warnings] == [True]


@pytest.mark.parametrize(
    "keys",
    ["scale: $S", "mem_limit: $S", "ports: [$S]", "deploy: {mode: $S}", "platform: $S"],
)
def test_a_refusal_never_shows_a_variables_value(read_web, keys):
    with pytest.raises(InputError, match=r"\$S") as error:
        read_web(keys, environ={"S": "hunter2"})
    assert "hunter2" not in str(error.value)
