import pytest
import yaml

from roost.convert.files import convert
from roost.formats.reading import ReadOptions
from roost.formats.yaml_writer import yaml_of
from roost.model import InputError


@pytest.mark.parametrize(("run_as", "name"), [("stack", None), ("engines", "shop")])
def test_a_projects_name_stays_only_for_the_tool_that_takes_it(tmp_path, run_as, name):
    file = tmp_path / "compose.yml"
    file.write_text("name: shop\nservices: {web: {image: w, x-roost: [separate: web]}}")
    result = convert([str(file)], "labels", ReadOptions(run_as=run_as))
    assert result.documents[0].get("name") == name
    assert any("`name` is left out" in note for note in result.notes) == (name is None)


@pytest.mark.parametrize(("text", "is_raw"), [("café", True), ("a\u202eb", False)])
def test_yaml_escapes_what_cannot_be_printed(text, is_raw):
    written = yaml_of(iter([{"note": text}]))
    assert yaml.safe_load(written) == {"note": text}
    assert (text in written) == is_raw


def test_a_manifest_that_is_nested_too_deep_is_bad_input(tmp_path):
    file = tmp_path / "deep.json"
    file.write_text(f'{{"apiVersion": "v1", "kind": "Pod", "spec": {"[" * 150}{"]" * 150}}}')
    with pytest.raises(InputError, match=r"deep\.json:1: .*nested"):
        convert([str(file)], "kubernetes", ReadOptions())
