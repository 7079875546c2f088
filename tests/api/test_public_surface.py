"""What `roost` exports is promised for good: add to public_surface.txt, but never change a line."""

import dataclasses
import inspect
from enum import Enum
from pathlib import Path

import roost
from roost.api.container import Options

# Users get these from roost and never call them, so their constructors are not promised.
MADE_BY_ROOST = {
    *("Cluster", "Manifests", "Node", "NamedNode", "LabeledNode", "TaintedNode", "Pods"),
    *("Namespaces", "Match", "Comparison", "Placeable", "Spreadable", "Rule"),
    *("Plan", "Explanation", "Rebalancing", "Move", "Reason", "Finding"),
    *("Drain", "DrainWave", "Blocker", "Sizing", "SizedNode"),
}


def call_of(function):
    """Its parameters, without their types."""
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return str(inspect.Signature(bare))


def lines_about(name, value):
    if not inspect.isclass(value):
        yield name + call_of(value)
        return
    is_called = name not in MADE_BY_ROOST and not issubclass(value, Enum | Exception)
    yield name + (call_of(value) if is_called else "")
    bases = [
        base
        for base in value.__mro__[1:]
        if base.__name__ in (*roost.__all__, "ValueError", "UserWarning")
    ]
    yield from (f"{name} is a {base.__name__}" for base in bases)
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    for member in {*dir(value), *(field.name for field in fields)}:
        if not member.startswith("_") and not any(hasattr(base, member) for base in bases):
            found = getattr(value, member, None)
            yield f"{name}.{member}{call_of(found) if inspect.isfunction(found) else ''}"


def surface():
    lines = [line for name in roost.__all__ for line in lines_about(name, getattr(roost, name))]
    return sorted([*lines, *(f"**options: {key}" for key in Options.__annotations__)])


def test_it_is_as_promised():
    assert surface() == Path(__file__).with_name("public_surface.txt").read_text().splitlines()


def test_the_lists_of_public_names_agree():
    lazy = [name for names in roost._NAMES_BY_MODULE.values() for name in names]
    assert sorted(lazy) == sorted(roost.__all__)
    assert all(getattr(roost, name).__name__ == name for name in roost.__all__)
