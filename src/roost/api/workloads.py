"""The kinds of work that can be written in Python."""

from typing import Unpack

from roost.api import checks
from roost.api.container import Options, template_of
from roost.api.labels import Label
from roost.api.schedules import checked_schedule
from roost.api.updates import Recreate, Rolling
from roost.api.verbs import Placeable, Spreadable

OWN_LABEL = "roost/workload"
_MOST_REPLICAS = 10_000_000
# Kubernetes adds a suffix to these names, and the result must still be a label.
_LONGEST_NAMES = {"CronJob": 52, "StatefulSet": 52}


class Written(Placeable):
    """Work that is wholly described here, as opposed to loaded from a manifest."""

    def __init__(self, kind: str, name: str, options: Options) -> None:
        name = checks.dns_label(name, "A workload's name", _LONGEST_NAMES.get(kind, 63))
        namespace = options.get("namespace")
        if namespace is not None:
            checks.dns_label(namespace, "namespace")
        super().__init__(kind, name, namespace, (Label(OWN_LABEL).is_(name),))
        self._template = template_of(options)
        if OWN_LABEL in self._template.labels:
            raise ValueError(f"roost sets the label {OWN_LABEL} itself, to the workload's name.")
        self._replicas: int | None = 1
        self._update: Rolling | Recreate | None = None
        self._completions: int | None = None
        self._schedule: str | None = None


class _Counted(Written, Spreadable):
    @property
    def replicas(self) -> int | None:
        """`None` leaves the count to an autoscaler, or to what runs."""
        return self._replicas

    @replicas.setter
    def replicas(self, count: int | None) -> None:
        is_unsaid = count is None and self.kind in ("Deployment", "StatefulSet")
        self._replicas = None if is_unsaid else checks.whole(count, "replicas", 0, _MOST_REPLICAS)


class Workload(_Counted):
    """A Deployment, or in a Compose file a replicated service."""

    def __init__(
        self,
        name: str,
        *,
        replicas: int | None = 1,
        update: Rolling | Recreate | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__("Deployment", name, options)
        self.replicas = replicas
        if not isinstance(update, Rolling | Recreate | None):
            raise checks.wrong_type(update, "update", "Rolling(…) or Recreate()")
        self._update = update


class StatefulSet(_Counted):
    """Its replicas are replaced one at a time, each under its own name."""

    def __init__(self, name: str, *, replicas: int | None = 1, **options: Unpack[Options]) -> None:
        super().__init__("StatefulSet", name, options)
        self.replicas = replicas


class Job(_Counted):
    """`replicas` run at once, until `completions` have finished; by default as many."""

    def __init__(
        self,
        name: str,
        *,
        replicas: int = 1,
        completions: int | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__("Job", name, options)
        self.replicas, self._completions = replicas, _completions(completions)


class CronJob(_Counted):
    """A job that starts by a cron `schedule`, such as "0 3 * * *"."""

    def __init__(
        self,
        name: str,
        *,
        schedule: str,
        replicas: int = 1,
        completions: int | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__("CronJob", name, options)
        self.replicas, self._completions = replicas, _completions(completions)
        self._schedule = checked_schedule(schedule)


class DaemonSet(Written):
    """One replica on each node that its rules admit, so it has no count and no `spread`."""

    def __init__(
        self, name: str, *, update: Rolling | None = None, **options: Unpack[Options]
    ) -> None:
        super().__init__("DaemonSet", name, options)
        if update is not None:
            limits = checks.instance(update, Rolling, "update").max_surge, update.max_unavailable
            if not {0, "0%"}.intersection(limits):
                raise ValueError("A DaemonSet's update has max_surge or max_unavailable, not both.")
            if isinstance(update.max_surge, str) and int(update.max_surge[:-1]) > 100:
                raise ValueError('The max_surge of a DaemonSet can be "100%" at most.')
        self._update = update


class Pod(Written):
    """One replica, which nothing replaces when it is lost."""

    def __init__(self, name: str, **options: Unpack[Options]) -> None:
        super().__init__("Pod", name, options)


def _completions(count: int | None) -> int | None:
    return None if count is None else checks.whole(count, "completions", 1)
