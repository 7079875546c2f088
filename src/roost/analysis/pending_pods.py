"""What `roost explain` was asked about: workloads, and pods that wait for a node."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from roost import engine
from roost.inputs.load import LoadedProblem
from roost.inputs.names import WorkloadNames
from roost.model import NOWHERE, InputError, PlanResult, Problem, RuleReason, Verdict, WorkloadInfo
from roost.model.wording import some_of

if TYPE_CHECKING:
    from roost.formats.kubernetes.pod_index import FoundPod


class Subjects:
    """A waiting pod is judged against the cluster as it stands, as its scheduler sees it.

    A plan would hide why it waits, since a plan has no place for the surplus pod of a rollout.
    """

    def __init__(self, loaded: LoadedProblem, words: Sequence[str], *, has_what_ifs: bool) -> None:
        self._problem, self._pods = loaded.problem, loaded.pods
        self._has_what_ifs = has_what_ifs
        home = self._pods.home if self._pods else None
        self._known = WorkloadNames(self._problem.workloads, home)
        self._waiting: dict[str, FoundPod] = {}
        self.notes: list[str] = []
        self.names = list(dict.fromkeys(map(self._resolve, words)))
        self.verdicts = {verdict.name: verdict for verdict in self._judge_pods()}
        """Those of the waiting pods."""

    @property
    def warnings(self) -> list[RuleReason]:
        """Those about the pods that reading the cluster has not given already."""
        said = {(each.origin.text, each.why) for each in self._problem.warnings}
        own = [each for pod in self._waiting.values() for each in pod.warnings]
        return [each for each in own if (each.origin.text, each.why) not in said]

    @property
    def with_pods(self) -> Problem:
        """The problem, with each waiting pod as a workload of its own."""
        extra: list[WorkloadInfo] = [
            pod.waiting for pod in self._waiting.values() if pod.waiting and not pod.is_bare
        ]
        return replace(self._problem, workloads=(*self._problem.workloads, *extra))

    def _resolve(self, word: str) -> str:
        pod = self._pods.find(word) if self._pods else None
        if pod is None or (not pod.is_spelled_out and self._means_a_workload(pod)):
            name = self._workload(word)
            # A pod with no owner is a workload too, and so is found in any namespace.
            return name if name == word else self._resolve(name)
        if pod.waiting is not None:
            self._waiting[pod.waiting.name] = pod
            return pod.waiting.name
        if pod.node:
            self.notes.append(
                f"The pod {pod.name} is bound to {pod.node}, so what keeps it Pending is not "
                "placement. `kubectl describe` shows its events."
            )
        elif not pod.is_bare:
            self.notes.append(f"The pod {pod.name} has a node. It is a replica of {pod.owner}.")
        return pod.owner

    def _means_a_workload(self, pod: "FoundPod") -> bool:
        is_itself = pod.is_bare and pod.owner == pod.name
        return self._has_what_ifs if is_itself else pod.name in self._known

    def _workload(self, word: str) -> str:
        try:
            return self._known.resolve(word, NOWHERE, "explain")
        except InputError:
            if not self._pods or not (elsewhere := self._pods.namesakes(word)):
                raise
        raise InputError(
            NOWHERE, f"explain: `{word}` may be {some_of(elsewhere)}. Give the full name, or -n."
        )

    def _judge_pods(self) -> Iterator[Verdict]:
        if not self._waiting:
            return
        for verdict in engine.explain(self.with_pods, None, list(self._waiting)):
            pod = self._waiting[verdict.name]
            note = f"The pod {pod.name} is judged against the cluster as it stands."
            if verdict.admitted:
                note += f" It fits, so it waits only for its scheduler, `{pod.scheduler}`."
            self.notes.append(note)
            yield replace(verdict, unplaced=int(not verdict.admitted))

    def explain(
        self, _: Problem, plan: PlanResult | None, names: Sequence[str]
    ) -> Iterator[Verdict]:
        """As the engine's, but the names may be those of waiting pods too."""
        others = engine.explain(self._problem, plan, [n for n in names if n not in self.verdicts])
        return (self.verdicts.get(name) or next(others) for name in names)
