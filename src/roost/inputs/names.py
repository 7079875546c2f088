"""Finds the workloads and nodes that a user means."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

from roost.formats.suggest import did_you_mean
from roost.model import NOWHERE, InputError, NodeInfo, Origin, Problem, WorkloadInfo, keys
from roost.model.wording import some_of


class WorkloadNames:
    """Knows a workload by its name, its `STACK/SERVICE`, and its name without the namespace."""

    def __init__(self, workloads: Iterable[WorkloadInfo], home: str | None = None) -> None:
        """Of several with one short name, that in the namespace `home` is meant."""
        self._home = home
        self._names: set[str] = set()
        self._given: set[str] = set()
        self._by_alias: dict[str, set[str]] = {}
        for workload in workloads:
            if workload.terminating:
                continue
            name = workload.name
            self._names.add(name)
            if workload.given:
                self._given.add(name)
            for alias in (name.partition("/")[2], workload.attributes.get(keys.WORKLOAD)):
                if alias and alias != name and isinstance(alias, str):
                    self._by_alias.setdefault(alias, set()).add(name)

    def __contains__(self, name: str) -> bool:
        return name in self._names

    def resolve(self, word: str, origin: Origin, where: str) -> str:
        """The workload's name in results. `where` is the flag or key that had the word."""
        if word in self._names:
            return word
        # Docker's own name for a stack's service is `STACK_SERVICE`.
        matches = (
            self._by_alias.get(word)
            or self._names & set(_with_a_slash(word))
            or {name for each in _with_a_slash(word) for name in self._by_alias.get(each, ())}
        )
        # A file's `web` is meant sooner than some other namespace's.
        found = sorted(matches & self._given or matches)
        if len(found) == 1:
            return found[0]
        if self._home and f"{self._home}/{word}" in found:
            return f"{self._home}/{word}"
        if found:
            raise InputError(
                origin, f"{where}: `{word}` is short for {some_of(found)}. Give the full name."
            )
        hint = did_you_mean(word, [*self._by_alias, *self._names])
        if not hint and self._names:
            hint = f" The input has {some_of(sorted(self._given or self._names), 5)}."
        raise InputError(origin, f"{where}: no workload is called `{word}`.{hint}")


def _with_a_slash(word: str) -> list[str]:
    return [f"{word[:at]}/{word[at + 1 :]}" for at, each in enumerate(word[:256]) if each == "_"]


def movable(
    problem: Problem,
    only: Sequence[str],
    namespace: str | None = None,
    resolve: Callable[[str, str], str] | None = None,
) -> frozenset[str]:
    """What `rebalance` may move: those that `--only` names, or else the given ones.

    A namespace or stack narrows those, and has the short names. `resolve` knows more names.
    """
    names = WorkloadNames(problem.workloads)
    if not only:
        given = (workload.name for workload in problem.workloads if workload.given)
        return frozenset(
            name for name in given if not namespace or name.startswith(f"{namespace}/")
        )

    def find(word: str) -> str:
        inside = f"{namespace}/{word}" if namespace and "/" not in word else word
        if resolve and inside not in names:
            return resolve(word, "--only")
        return names.resolve(inside, NOWHERE, "--only")

    return frozenset(map(find, only))


def nodes_called(nodes: Collection[NodeInfo], words: Iterable[str], where: str) -> tuple[str, ...]:
    """In the order given. A word that is no node's name is a glob."""
    names, found = dict.fromkeys(node.name for node in nodes), list[str]()
    for word in words:
        matches = [word] if word in names else [name for name in names if fnmatchcase(name, word)]
        if not matches:
            hint = did_you_mean(word, names) or f" The cluster has {some_of(list(names), 5)}."
            raise InputError(NOWHERE, f"{where} {word}: no node is called `{word}`.{hint}")
        found += matches
    return tuple(dict.fromkeys(found))


def nodes_labelled(
    nodes: Collection[NodeInfo], labels: Mapping[str, str], where: str
) -> tuple[str, ...]:
    """A key is a node's label, or an attribute as rules spell it, such as `node.role`."""
    for key, wanted in labels.items():
        values = {
            n.name: n.attributes.get(keys.NODE_LABEL + key, n.attributes.get(key)) for n in nodes
        }
        nodes = [node for node in nodes if values[node.name] == wanted]
        if not nodes:
            known = sorted({each for each in values.values() if isinstance(each, str)})
            hint = f" The values are {some_of(known, 5)}." if known else ""
            raise InputError(NOWHERE, f"{where}: no node has `{key}={wanted}`.{hint}")
    return tuple(node.name for node in nodes)
