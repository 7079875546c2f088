import json

import pytest
from hypothesis import given, strategies as st

from roost.formats.documents import parse_documents
from roost.formats.sources import Source, read_sources, read_text
from roost.formats.yaml_scalars import Dialect
from roost.model import InputError


def parse(text):
    return parse_documents(Source("f", text), Dialect.KUBERNETES)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends_read_alike(tmp_path, encoding, line_end):
    (tmp_path / "f").write_bytes("a: é\nb: 1\n".replace("\n", line_end).encode(encoding))
    assert read_text(tmp_path / "f") == "a: é\nb: 1\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a: 1\nb: caf\xe9\n", ":2: This is not UTF-8"),
        (b"\x1f\x8b\x08abc", ":1: This is not UTF-8"),
        ("a: 1\n---\n\ufeffb: 2\nc: 3\n".encode(), ":3: .*byte order mark"),
        (b"\x7fELF\0\0\0\0", ":1: .*control character"),
        (b"a: 1\n" + "b: 2\n".encode("utf-16-le"), ":2: .*control character"),
    ],
)
def test_unreadable_files_say_why(tmp_path, content, message):
    (tmp_path / "f").write_bytes(content)
    with pytest.raises(InputError, match=message):
        parse_documents(read_sources(tmp_path / "f")[0], Dialect.KUBERNETES)


def test_a_missing_file_suggests_its_neighbour(tmp_path):
    (tmp_path / "compose.yaml").touch()
    with pytest.raises(InputError, match=r"no such file\. Did you mean `.*compose\.yaml`"):
        read_text(tmp_path / "compose.yml")


def test_a_folder_gives_its_yaml_and_json_in_order(tmp_path):
    for name in ("b.yml", "a.json", "README.md", "sub/c.yaml", ".git/d.yml"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    assert [source.text for source in read_sources(tmp_path)] == ["a.json", "b.yml", "sub/c.yaml"]


def test_json_values_may_follow_one_another():
    found = parse('{"a": 1}\n{"a":\n 2}[3]\n\n[]\n')
    assert [document.data for document in found] == [{"a": 1}, {"a": 2}, [3], []]
    assert [document.line() for document in found] == [1, 2, 3, 5]
    assert json.loads(found[1].raw) == {"a": 2}


def test_yaml_that_starts_like_json_is_yaml():
    assert [each.data for each in parse('{"a": 1}\n---\n{"b": c}')] == [{"a": 1}, {"b": "c"}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a": 1,\n "b": 2\n "c": 3}', "f:3: This is not valid JSON: expected ','"),
        ('{"a": [1,\n 2,\n', "f:2: This is not valid JSON: it stops in the middle"),
        pytest.param("[" * 10**6, "f:1: Values are nested too deep", id="deep"),
    ],
)
def test_bad_json_is_refused_at_its_line(text, message):
    with pytest.raises(InputError, match=message):
        parse(text)


@pytest.mark.parametrize(
    "text", ['{"a": [\n1,\n{"b": 2}],\n"c": 3}', "a:\n- 1\n- b: 2\nc: 3"], ids=["json", "yaml"]
)
def test_a_path_gives_its_line_or_its_nearest_ancestors(text):
    (document,) = parse(text)
    assert document.line(["a", 1, "b"]) == 3
    assert document.line(["a", 0, "absent", 7]) == 2
    assert document.line(["a", 9]) == 1
    assert document.origin("rule", ["c"]).place == "f:4"


json_values = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 999) | st.text('a"\\{[,\né', max_size=4),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text('k"\\:é'), inner, max_size=3)
    ),
    max_leaves=10,
)


@given(before=json_values, siblings=st.lists(json_values, max_size=3), escaped=st.booleans())
def test_a_json_line_is_found_whatever_precedes_it(before, siblings, escaped):
    tree = {"before": before, "items": [*siblings, {"needle": 1}]}
    text = json.dumps(tree, indent=1, ensure_ascii=escaped)
    expected = text[: text.index('"needle"')].count("\n") + 1
    assert parse(text)[0].line(["items", len(siblings), "needle"]) == expected
