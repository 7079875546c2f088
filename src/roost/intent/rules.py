"""One call of a verb, as it can be read back."""

import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from roost.intent.nodes import LabeledNode, NamedNode, TaintedNode, Topology
from roost.intent.pods import Pods

if TYPE_CHECKING:
    from roost.intent.verbs import Placeable


@dataclass(frozen=True, kw_only=True)
class Rule:
    verb: Literal["attract", "avoid", "tolerate", "assign", "colocate", "separate", "spread"]
    subject: "NamedNode | LabeledNode | TaintedNode | Placeable | Pods"
    """The nodes or the work that it is about. For `spread`, the workload itself."""
    weight: int | None = None
    """`None` if it is required."""
    topology: Topology | None = None
    at_most: int | None = None
    max_skew: int | None = None
    min_domains: int | None = None
    per_revision: bool = False
    file: str | None = None
    line: int | None = None

    @property
    def is_required(self) -> bool:
        return self.weight is None

    def __str__(self) -> str:
        subject = [] if self.verb == "spread" else [str(self.subject)]
        is_plain = self.verb != "spread" and self.topology == Topology.HOST
        topology = [f"by {self.topology.key}"] if self.topology and not is_plain else []
        numbers = ("at_most", "max_skew", "min_domains", "weight")
        given = [
            f"{name}={value}" for name in numbers if (value := getattr(self, name)) is not None
        ]
        return f"{self.verb}({', '.join([*subject, *topology, *given])})"

    def _cited(self) -> str:
        """For the start of a message."""
        return f"{self.file}:{self.line}: {self}" if self.file else str(self)


def callers_place() -> tuple[str | None, int | None]:
    """The file and line of the nearest caller outside roost."""
    frame = sys._getframe()
    while str(frame.f_globals.get("__name__")).startswith("roost.intent."):
        if frame.f_back is None:
            return None, None
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno
