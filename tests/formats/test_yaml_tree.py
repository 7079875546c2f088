import pytest

from roost.formats import yaml_builder
from roost.formats.yaml_builder import parse_yaml
from roost.formats.yaml_python_parser import PythonParser
from roost.formats.yaml_tree import Dialect, scalar_text
from roost.model import InputError


@pytest.fixture(autouse=True, params=["default parser", "pure Python parser"])
def _parser(request, monkeypatch):
    if request.param == "pure Python parser":
        monkeypatch.setattr(yaml_builder, "LOADER", PythonParser)


def parse(text, dialect=Dialect.COMPOSE):
    (document,) = parse_yaml(text, "f.yml", dialect)
    return document


@pytest.mark.parametrize(
    ("written", "compose", "kubernetes"),
    [
        ("22:22", "22:22", "22:22"),
        ("no", "no", False),
        ("y", "y", True),
        ("True", True, True),
        ("010", 8, 8),
        ("0o10", 8, 8),
        ("0x1F", 31, 31),
        ("1_000", 1000, 1000),
        ("1e3", 1000.0, 1000.0),
        ("1.10", 1.1, 1.1),
        ("12e4567", "12e4567", "12e4567"),
        ("1.2.3", "1.2.3", "1.2.3"),
        ("'010'", "010", "010"),
        ("!!str 5", "5", "5"),
        ("!!int '5'", 5, 5),
        ("=", "=", "="),
        ("~", None, None),
        ("''", "", ""),
    ],
)
def test_scalars_follow_the_dialect(written, compose, kubernetes):
    for dialect, expected in ((Dialect.COMPOSE, compose), (Dialect.KUBERNETES, kubernetes)):
        value = parse(f"a: {written}", dialect)["a"]
        assert (value, type(value)) == (expected, type(expected))


def test_roosts_own_files_keep_scalars_as_written():
    assert parse("[1.10, 010, true, null]", Dialect.ROOST) == ["1.10", "010", "true", None]


def test_scalars_print_as_go_prints_them():
    assert list(map(scalar_text, [True, 1e3, 1.1, None, 8])) == ["true", "1000", "1.1", "", "8"]


def test_keys_and_items_know_their_lines():
    tree = parse("# comment\na:\n  - x\n\n  - 80: y\nb: 1\n")
    assert tree.lines == {"a": 2, "b": 6}
    assert tree["a"].origin(1).place == "f.yml:5"
    assert tree["a"][1] == {"80": "y"}
    assert tree.origin("absent").line == 2


def test_empty_documents_are_left_out():
    assert parse_yaml("---\n# nothing\n---\na: 1\n---\n", "f", Dialect.KUBERNETES) == [{"a": 1}]


def test_own_keys_beat_merged_ones_and_earlier_merges_beat_later():
    tree = parse("a: &a {p: 1, q: 1}\nb: &b {q: 2, r: 2, s: 2}\nc:\n  p: 3\n  <<: [*a, *b]\n  s: 3")
    assert tree["c"] == {"p": 3, "q": 1, "r": 2, "s": 3}
    assert tree["c"].lines == {"p": 4, "q": 1, "r": 2, "s": 6}


def test_kubernetes_keeps_the_last_of_a_repeated_key():
    assert parse("a: 1\na: 2", Dialect.KUBERNETES) == {"a": 2}


def test_kubernetes_lets_a_merge_overwrite_the_keys_above_it():
    assert parse("a: &a {k: 1}\nb: {k: 2, <<: *a}", Dialect.KUBERNETES)["b"] == {"k": 1}


def test_an_anchor_may_be_defined_again():
    assert parse("[&a 1, *a, &a 2, *a]") == [1, 1, 2, 2]


def test_reset_and_override_are_recorded():
    tree = parse("a: !reset null\nb: !override [1]\nc: !override 3\nd: 4")
    assert tree == {"a": None, "b": [1], "c": 3, "d": 4}
    assert tree.tags == {"a": "!reset", "b": "!override", "c": "!override"}


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]\n" for n in range(1, 12)
)
ALIAS_TOWER = "a0: &a0 []\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 200))
ALIASES_IN_MANY_DOCUMENTS = "&a [" + "x, " * 999 + "]\n" + "--- [*a]\n" * 3000
ALIASES_OF_LONG_TEXT = "- &a " + "x" * 99_999 + "\n" + "- *a\n" * 3000


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("a: 1\nb: 2\na: 3", 3, "the first is at line 1"),
        ("a:\n\tb: 1", 2, "not tabs"),
        ("a: 1\nb: {{ .Values.b }}", 2, "helm template"),
        ("a: 1\n{{- if .Values.b }}\nb: 1\n{{- end }}", 2, "helm template"),
        ("a: 1\n{% if b %}\nb: 1", 2, "Jinja"),
        ("a: 1\nb: 'open\nc: 2\n", 2, "Close the quote"),
        ("a: 1\nb: [1, 2\nc: 2\n", 2, "closing bracket"),
        ("a:\n\xa0\xa0b: 1", 2, "no-break space"),
        ("a:\n- b:\xa01", 2, "no-break space"),
        ("a: 1\nb:\xa01\nc: 1", 2, "no-break space"),
        ("```yaml\na: 1\n```", 1, "Markdown fence"),
        ("a: b: c", 1, "quote a value"),
        ("a: 1\n<<<<<<< HEAD\nb: 2\n", 2, "merge conflict"),
        ("a: &base 1\nb: *bsae", 2, "Did you mean `base`?"),
        ("a: &a\n  b: *a", 2, "inside the value"),
        ("a:\n  <<: 3", 2, "takes a mapping"),
        ("a:\n  <<:\n  b: 1", 2, "takes a mapping"),
        ("a: 1\nb: \x07", 2, "U+0007"),
        ('a: 1\nb: "\\ud800"', 2, "escape code"),
        ('a: 1\nb: "\\U00110000"', 2, "escape code"),
        ('a: 1\nb: "\\UFFFFFFFF"', 2, "escape code"),
        ("a: !%c0%80 b", 1, "not valid YAML"),
        pytest.param("[" * 150 + "]" * 150, 1, "nested more than", id="deep"),
        pytest.param(ALIAS_BOMB, 7, "Aliases expand", id="alias bomb"),
        pytest.param(ALIASES_IN_MANY_DOCUMENTS, 2002, "Aliases expand", id="many documents"),
        pytest.param(ALIASES_OF_LONG_TEXT, 2002, "Aliases expand", id="long text"),
        pytest.param("a: 1\nb: \udca0", 2, "a byte that is not UTF-8", id="surrogate"),
        pytest.param(ALIAS_TOWER, 100, "nested more than", id="deep by aliases"),
    ],
)
def test_bad_yaml_is_refused_at_its_line(text, line, words):
    with pytest.raises(InputError) as refusal:
        parse(text)
    assert str(refusal.value).startswith(f"f.yml:{line}: ")
    assert words in str(refusal.value)


def test_merges_are_limited_with_no_alias_too(monkeypatch):
    monkeypatch.setattr(yaml_builder, "MAX_MERGED_KEYS", 4)
    assert parse("<<: {<<: {a: 1, b: 2}}") == {"a": 1, "b": 2}
    with pytest.raises(InputError, match=r"^f\.yml:1: `<<` copies more than 4 keys"):
        parse("<<: {<<: {<<: {a: 1, b: 2}}}")


@pytest.mark.parametrize("dialect", [Dialect.COMPOSE, Dialect.ROOST])
@pytest.mark.parametrize("rule", ["node.role == manager", "(engine.labels.a == b)"])
def test_a_rule_does_not_lose_its_negation_in_silence(dialect, rule):
    with pytest.raises(InputError, match=r"f\.yml:2: YAML drops a leading `!`"):
        parse(f"- ! grep a b\n- ! {rule}", dialect)
