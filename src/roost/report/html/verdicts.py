"""Verdicts in little space: each wording once, and runs of nodes that are judged alike."""

from collections.abc import Iterable, Sequence
from itertools import groupby

from roost.model import Node, Origin, Reason, Verdict


def verdicts_data(nodes: Sequence[Node], verdicts: Iterable[Verdict]) -> dict[str, object]:
    """Takes one verdict at a time, since all of them together are workloads times nodes."""
    wordings: dict[str, int] = {}
    encoded = [_encode(nodes, verdict, wordings) for verdict in verdicts]
    return {"wordings": list(wordings), "verdicts": encoded}


def _encode(nodes: Sequence[Node], verdict: Verdict, wordings: dict[str, int]) -> dict[str, object]:
    """A case is whether the node refuses, then pairs of indexes: a rule and a wording."""
    # Origins all compare equal, so only identity tells two rules apart.
    rules: dict[int, tuple[int, Origin]] = {}
    cases: dict[tuple[int, ...], int] = {}

    def case_of(node: Node) -> int:
        refused = node.name in verdict.refused
        by_node = verdict.refused if refused else verdict.drawbacks
        reasons: tuple[Reason, ...] = by_node.get(node.name, ())
        case = [int(refused)]
        for reason in reasons:
            rule, _ = rules.setdefault(id(reason.origin), (len(rules), reason.origin))
            case += rule, wordings.setdefault(reason.why, len(wordings))
        return cases.setdefault(tuple(case), len(cases))

    runs: list[int] = []
    for case, alike in groupby(map(case_of, nodes)):
        runs += case, len(list(alike))
    return {
        "name": verdict.name,
        "rules": [(origin.text, origin.place) for _, origin in rules.values()],
        "cases": list(cases),
        "runs": runs,
    }
