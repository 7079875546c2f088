"""Holds an output to its schema, and refuses the fields that the schema doesn't describe."""

import json

from jsonschema import Draft202012Validator

from roost.schemas import schema_called

_ONE = ("items", "additionalProperties", "if", "then", "else")
_NAMED = ("properties", "patternProperties", "$defs")


def parts_of(schema):
    """The schema and all those inside it."""
    if isinstance(schema, dict):
        yield schema
        inner = [schema.get(key) for key in _ONE] + schema.get("anyOf", [])
        inner += [part for key in _NAMED for part in schema.get(key, {}).values()]
        for part in inner:
            yield from parts_of(part)


def conforming(name, text):
    """The decoded output. Only objects that say `additionalProperties` may have other fields."""
    schema, document = schema_called(name), json.loads(text)
    for part in parts_of(schema):
        if "properties" in part:
            part.setdefault("additionalProperties", False)
    Draft202012Validator(schema).validate(document)
    return document
