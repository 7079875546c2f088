"""The schemas themselves, and the command that prints them."""

import json
from importlib.resources import files

import pytest
from click.testing import CliRunner
from jsonschema import Draft202012Validator

from roost.cli.schema import command
from roost.formats.docker_json.containers import ContainerFacts
from roost.formats.docker_json.fleet_snapshot import FleetEngine
from roost.model.findings import CODES
from roost.schemas import NAMES, schema_called
from tests.schemas.conforming import parts_of

INPUTS = ("cluster", "x-roost")


@pytest.mark.parametrize("name", NAMES)
def test_what_is_printed_is_a_schema_that_stands_alone_and_describes_each_field(name):
    schema = json.loads(CliRunner().invoke(command, [name], catch_exceptions=False).stdout)
    Draft202012Validator.check_schema(schema)
    assert schema["$schema"] == Draft202012Validator.META_SCHEMA["$id"]
    named = {f"#/$defs/{key}": part for key, part in schema["$defs"].items()}
    for part in parts_of(schema):
        assert "$ref" not in part or part["$ref"] in named
        for key, field in part.get("properties", {}).items():
            assert "description" in field or "description" in named[field["$ref"]], key


@pytest.mark.parametrize("name", [name for name in NAMES if name not in INPUTS])
def test_an_output_may_gain_fields(name):
    parts = parts_of(schema_called(name))
    assert not [part for part in parts if part.get("additionalProperties") is False]


def test_every_file_has_a_name_and_the_help_lists_it():
    found = {each.name for each in files("roost.schemas").iterdir() if each.name.endswith(".json")}
    assert found == {f"{name}.json" for name in (*NAMES, "common")}
    assert set(NAMES) <= set(command.help.replace(",", " ").split())


def test_the_codes_of_findings_are_listed():
    finding = schema_called("check")["properties"]["findings"]["items"]
    assert finding["properties"]["code"]["examples"] == list(CODES)


def test_fields_that_a_gateways_snapshot_often_leaves_out_are_described_too():
    parts = schema_called("snapshot-gateway")["$defs"]
    assert tuple(parts["engine"]["properties"]) == FleetEngine.__struct_fields__
    assert tuple(parts["facts"]["properties"]) == ContainerFacts.__struct_fields__
