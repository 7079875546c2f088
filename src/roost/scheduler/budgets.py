"""Disruption budgets: which cover a pod, and how many evictions each still allows."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from roost.formats.kubernetes.objects import Budget
from roost.formats.kubernetes.places import UNWRITTEN
from roost.formats.kubernetes.selectors import read_label_selector
from roost.model import ALWAYS, InputError, Predicate, holds
from roost.scheduler.news import News
from roost.scheduler.seating import Cohort
from roost.scheduler.stores import Store


class Budgets:
    def __init__(self, news: News) -> None:
        self._news = news
        self.store: Store[Budget] = Store(self._changed)
        self.allowances: dict[Hashable, int] = {}
        """Lowered at each eviction, until the budget's controller has counted it."""
        self._selectors: dict[str, dict[Hashable, Predicate]] = {}

    def covering(self, cohort: Cohort) -> list[Hashable]:
        selectors, labels = self._selectors.get(cohort.owner.namespace), cohort.pod.metadata.labels
        return [key for key, selector in (selectors or {}).items() if holds(selector, labels)]

    @contextmanager
    def spending(self, cohort: Cohort) -> Iterator[None]:
        """Around an eviction. The controller's count may come first, and isn't lowered again."""
        left = {budget: self.allowances[budget] - 1 for budget in self.covering(cohort)}
        yield
        for budget in left.keys() & self.allowances.keys():
            self.allowances[budget] = min(self.allowances[budget], left[budget])

    def _changed(self, before: Budget | None, after: Budget | None) -> None:
        metadata = next(each for each in (after, before) if each).metadata
        key = metadata.namespace, metadata.name
        selectors = self._selectors.setdefault(metadata.namespace, {})
        selectors.pop(key, None)
        self.allowances.pop(key, None)
        if after is not None and after.spec.selector is not None:
            self.allowances[key] = after.status.disruptions_allowed
            try:
                selectors[key], _ = read_label_selector(
                    after.spec.selector, "", UNWRITTEN, strict=False
                )
            except InputError:
                selectors[key] = ALWAYS
        if not selectors:
            del self._selectors[metadata.namespace]
        self._news.room_freed()
