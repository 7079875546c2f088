"""The watched objects of one kind by name, which tell of each change that placement can see."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Generic, TypeVar

from msgspec.structs import replace

from roost.backends.kubernetes.scheduler.changes import ChangeLog
from roost.engine.search.preempt import Budgets
from roost.formats.kubernetes.objects import Object, PodDisruptionBudget
from roost.formats.kubernetes.staying import read_budget
from roost.model import Budget, WorkloadInfo

_Item = TypeVar("_Item", bound=Object)


class Store(Generic[_Item]):
    """`changed` gets the object as it was and as it is; either may be None."""

    def __init__(self, changed: Callable[[_Item | None, _Item | None], None]) -> None:
        self.items: dict[tuple[str, str], _Item] = {}
        self._changed = changed

    def replace(self, items: Sequence[_Item]) -> None:
        for key in self.items.keys() - set(map(_key, items)):
            self.delete(self.items[key])
        for item in items:
            self.put(item)

    def put(self, item: _Item) -> None:
        before, self.items[_key(item)] = self.items.get(_key(item)), item
        if before is None or _gist(before) != _gist(item):
            self._changed(before, item)

    def delete(self, item: _Item) -> None:
        if (before := self.items.pop(_key(item), None)) is not None:
            self._changed(before, None)

    def written(self, before: _Item, after: _Item) -> None:
        """Takes the answer to a write, unless the watch was quicker."""
        if self.items.get(_key(before)) is before:
            self.put(after)


def _key(item: Object) -> tuple[str, str]:
    return item.metadata.namespace, item.metadata.name


def _gist(item: _Item) -> _Item:
    """The items of a list have no kind, and every heartbeat makes a new version."""
    metadata = replace(item.metadata, resource_version="")
    return replace(item, api_version="", kind="", metadata=metadata)


class WatchedBudgets:
    def __init__(self, changes: ChangeLog) -> None:
        self._changes = changes
        self.store: Store[PodDisruptionBudget] = Store(self._changed)
        self._known: dict[tuple[str, str], Budget] = {}

    def to_spend(self) -> Budgets:
        return Budgets(self._known.values())

    @contextmanager
    def spending(self, victim: WorkloadInfo | None) -> Iterator[None]:
        """Around an eviction. The controller's count may come first, and isn't lowered again."""
        left = {key: b.allowed - 1 for key, b in self._known.items() if victim and b.covers(victim)}
        yield
        for key in left.keys() & self._known.keys():
            budget = self._known[key]
            self._known[key] = replace(budget, allowed=min(budget.allowed, left[key]))

    def _changed(self, old: PodDisruptionBudget | None, new: PodDisruptionBudget | None) -> None:
        if old is not None:
            self._known.pop((old.metadata.namespace, old.metadata.name), None)
        if new is not None:
            self._known[new.metadata.namespace, new.metadata.name] = read_budget(new)
        self._changes.room_freed()
