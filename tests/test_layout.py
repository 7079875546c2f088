"""What `lint-imports` doesn't hold: no cycle of imports, and one name for one thing."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

import roost

# Each is the same idea in two back ends, or in Docker's objects and in Kubernetes'.
IN_TWO_BACK_ENDS = {
    *("Lease", "PlannedMove", "Settings"),
    *("ContainerStatus", "Named", "NodeSpec", "NodeStatus", "Redactor", "Resources"),
}


def test_no_module_imports_itself_by_way_of_others():
    graph = grimp.build_graph("roost", cache_dir=None)
    imports = {each: graph.find_modules_directly_imported_by(each) for each in graph.modules}
    imports["roost"] = set()  # It imports the Python API only on first use.
    assert len(list(TopologicalSorter(imports).static_order())) > 100


def test_no_two_public_classes_share_a_name():
    places = defaultdict(list)
    for file in Path(roost.__file__).parent.rglob("*.py"):
        for each in ast.parse(file.read_text()).body:
            if isinstance(each, ast.ClassDef) and not each.name.startswith("_"):
                places[each.name].append(file)
    assert {name for name, files in places.items() if len(files) > 1} == IN_TWO_BACK_ENDS
