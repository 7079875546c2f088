"""What the words after `--survive` and `--ignore` mean for one problem."""

from collections.abc import Iterable

from roost.formats.suggest import did_you_mean
from roost.inputs.names import WorkloadNames
from roost.model import NODE, NOWHERE, InputError, Problem, TopologyKey, keys
from roost.model.findings import CODES, NOT_CHECKED

_PREFIXES = ("", keys.NODE_LABEL, keys.ENGINE_LABEL, f"{keys.NODE_LABEL}topology.kubernetes.io/")


def topologies_to_lose(words: Iterable[str], problem: Problem, flag: str) -> list[TopologyKey]:
    known = {key for node in problem.nodes for key in node.attributes}
    found = []
    for word in words:
        label = word.removeprefix(keys.NODE_LABEL)
        spellings = [word, *(prefix + label for prefix in _PREFIXES)]
        key = NODE.key if word == "node" else next((k for k in spellings if k in known), None)
        if key is None:
            labels = [k.removeprefix(keys.NODE_LABEL) for k in known if k.startswith(_PREFIXES[1])]
            hint = did_you_mean(label, ["node", *sorted(labels)]) or " Give `node`, or a label."
            raise InputError(NOWHERE, f"{flag} {word}: no node has the label `{label}`.{hint}")
        found.append(TopologyKey(key))
    return list(dict.fromkeys(found))


def findings_to_ignore(
    words: Iterable[str], problem: Problem, flag: str
) -> set[tuple[str, str | None]]:
    """Each is a code, and a workload's name, a kind, or `None` for all."""
    names = WorkloadNames(problem.workloads)
    found: set[tuple[str, str | None]] = set()
    for word in words:
        code, colon, workload = word.partition(":")
        if code not in CODES:
            hint = did_you_mean(code, CODES) or f" The codes are {', '.join(CODES)}."
            raise InputError(NOWHERE, f"{flag} {word}: there is no code `{code}`.{hint}")
        if code == NOT_CHECKED and colon and workload[:1].isupper():
            found.add((code, workload))  # A kind, which no workload's name can be.
            continue
        found.add((code, names.resolve(workload, NOWHERE, f"{flag} {word}") if colon else None))
    return found
