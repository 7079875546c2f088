"""Compose files, in two stages: `load_project` merges them, and `read_project` gives workloads."""

from roost.formats.compose.project import Project, load_project
from roost.formats.compose.reader import read_compose, read_project
from roost.formats.compose.tree import Item

__all__ = ["Item", "Project", "load_project", "read_compose", "read_project"]
