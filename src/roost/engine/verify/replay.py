"""A cluster in which replicas are added and removed, and judged as they come."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence

from roost.engine.verify.counts import Counts
from roost.engine.verify.nodes import Memo
from roost.engine.verify.rules import Check, HardRules, SoftRules
from roost.model import Mode, Port, Problem, Step, WorkloadInfo

_BITS_OF_A_SUM = 120  # An amount has at most 63, and no plan has 2**57 replicas.
_MASK_OF_A_SUM = 2**_BITS_OF_A_SUM - 1


class VerificationError(Exception):
    """A plan breaks a rule or misreports its result. The fault is the planner's, not the user's."""


class Replay:
    """Starts from what runs on live nodes. Workloads and nodes are indexes in the problem.

    `add` books a replica without judging it, so ask `refusal` first. How many replicas a workload
    should have is for the caller to judge.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.replicas = Counts(problem)
        self._placed = self.replicas.placed
        self._watching = self.replicas.watching
        self.hard = HardRules(self.replicas)
        self._soft = SoftRules(self.replicas)
        self._checks = Memo(self._make_checks)
        self._gates: Memo[int, tuple[Memo[int, str | None], list[Check]]] = Memo(self._make_gate)

        free = self._free = Memo[str, list[int]](
            lambda resource: [node.capacity.get(resource, 0) for node in problem.nodes]
        )
        self._needs = Memo[int, list[tuple[list[int], int]]](
            lambda index: [(free[r.resource], r.amount) for r in problem.workloads[index].requests]
        )
        self._ports = [workload.ports for workload in problem.workloads]
        self._bound: dict[tuple[int, int, str], Counter[str]] = defaultdict(Counter)
        self._per_node: dict[str, list[int]] = defaultdict(list)
        for index, workload in enumerate(problem.workloads):
            if workload.mode is not Mode.REPLICATED and not workload.terminating:
                self._per_node[workload.name].append(index)
            if not (running := self._placed[index].items()):
                continue
            for left, amount in self._needs[index]:
                for node, count in running:
                    left[node] -= amount * count
            for port in workload.ports:
                for node, count in running:
                    self._bound[node, port.number, port.protocol][port.address] += count

    def placed(self, workload: int) -> Mapping[int, int]:
        """Its replicas by node, with no zeros. The mapping changes as the replay goes on."""
        return self._placed[workload]

    def add(self, workload: int, node: int) -> None:
        placed = self._placed[workload]
        placed[node] = placed.get(node, 0) + 1
        for left, amount in self._needs[workload]:
            left[node] -= amount
        for port in self._ports[workload]:
            self._bound[node, port.number, port.protocol][port.address] += 1
        for tally in self._watching[workload]:
            tally.add(node)
        if self._soft.moves:
            self._soft.moves.clear()

    def take_room(self, node: int, counts: Iterable[tuple[WorkloadInfo, int]]) -> None:
        """For replicas that no rule in the problem concerns."""
        free = self._free
        for workload, count in counts:
            for request in workload.requests:
                free[request.resource][node] -= request.amount * count
            for port in workload.ports:
                self._bound[node, port.number, port.protocol][port.address] += count

    def admits_all(self, steps: Sequence[Step]) -> bool:
        """Adds their replicas in order. After a refusal the replay is of no further use.

        A large plan spends most of its time here. So what doesn't depend on the order is judged
        once for each node: whether it is open to its newcomers, and has room for them all.
        """
        self._soft.moves.clear()
        return (
            self._are_open(steps) and self._take_room_for(steps) and all(map(self._passes, steps))
        )

    def _are_open(self, steps: Sequence[Step]) -> bool:
        entered: dict[int, tuple[Memo[int, str | None], set[int]]] = {}
        for step in steps:
            barriers = self.replicas.node_facts.barriers(self.problem.workloads[step.workload])
            if id(barriers) not in entered:
                entered[id(barriers)] = barriers, set()
            entered[id(barriers)][1].update(step.nodes)
        return not any(any(map(each.__getitem__, nodes)) for each, nodes in entered.values())

    def _take_room_for(self, steps: Sequence[Step]) -> bool:
        """A replica's amounts stand side by side in one integer, so one addition sums them all."""
        asked: dict[tuple[str, ...], dict[int, int]] = defaultdict(lambda: defaultdict(int))
        for step in steps:
            resources: tuple[str, ...] = ()
            amounts = 0
            for request in self.problem.workloads[step.workload].requests:
                amounts += int(request.amount) << _BITS_OF_A_SUM * len(resources)
                resources += (request.resource,)
            by_node = asked[resources]
            for node in step.nodes:
                by_node[node] += amounts
        for resources, by_node in asked.items():
            for position, resource in enumerate(resources):
                left, shift = self._free[resource], _BITS_OF_A_SUM * position
                for node, sums in by_node.items():
                    left[node] -= sums >> shift & _MASK_OF_A_SUM
                    if left[node] < 0:
                        return False
        return True

    def _passes(self, step: Step) -> bool:
        workload, nodes = step.workload, step.nodes
        checks = self._checks[workload]
        placed, tallies = self._placed[workload], self._watching[workload]
        if not checks and not placed and len(once := dict.fromkeys(nodes, 1)) == len(nodes):
            placed.update(once)
            for tally in tallies:
                for node in nodes:
                    tally.add(node)
            return True
        ports = self._ports[workload]
        for node in nodes:
            for check in checks:
                if check(node) is not None:
                    return False
            placed[node] = placed.get(node, 0) + 1
            for port in ports:
                self._bound[node, port.number, port.protocol][port.address] += 1
            for tally in tallies:
                tally.add(node)
        return True

    def remove(self, workload: int, node: int) -> None:
        """Raises `KeyError` if the workload has no replica there."""
        placed = self._placed[workload]
        placed[node] -= 1
        if not placed[node]:
            del placed[node]
        for left, amount in self._needs[workload]:
            left[node] += amount
        for port in self._ports[workload]:
            self._bound[node, port.number, port.protocol][port.address] -= 1
        for tally in self._watching[workload]:
            tally.remove(node)
        self._soft.moves.clear()

    def refusal(self, workload: int, node: int) -> str | None:
        """One reason why the node can't take another replica now, or `None` if it can."""
        barriers, checks = self._gates[workload]
        why = barriers[node]
        if why is not None:
            return why
        for left, amount in self._needs[workload]:
            if left[node] < amount:
                return self._shortage(workload, node)
        for check in checks:
            why = check(node)
            if why is not None:
                return why
        return None

    def neighbours_allow(self, workload: int, node: int) -> bool:
        """Whether the hard Near and Apart rules, its own and others', admit another replica."""
        return all(check(node) is None for check in self.hard.checks(workload, yielding=True))

    def soft_cost(self, workload: int) -> int:
        """The sum of weight times misses over its soft rules and the soft taints."""
        return self._soft.cost(workload)

    def leads(self, workload: int) -> bool:
        """Whether it is the first per-node workload of its name, which alone may take new nodes."""
        return self._per_node.get(self.problem.workloads[workload].name, [])[:1] == [workload]

    def further_nodes(self, workload: int) -> list[int]:
        """The nodes that a per-node workload wants and doesn't have."""
        if not self.leads(workload):
            return []
        spec = self.problem.workloads[workload]
        barriers = self.replicas.node_facts.barriers(spec)
        taken = {node for peer in self._per_node[spec.name] for node in self._placed[peer]}
        nodes = [n for n in range(len(self.problem.nodes)) if n not in taken and not barriers[n]]
        if spec.mode is Mode.GLOBAL:
            for check in self.hard.checks(workload, yielding=True):
                nodes = [node for node in nodes if check(node) is None]
        return nodes

    def nodes_with_room(self, workload: int) -> list[int]:
        nodes = list(range(len(self.problem.nodes)))
        for left, amount in self._needs[workload]:
            nodes = [node for node in nodes if left[node] >= amount]
        return nodes

    def standing(self, workload: int) -> Hashable:
        """Equal for two workloads only if `refusal` admits them to the same nodes."""
        spec = self.problem.workloads[workload]
        return (
            spec.requests,
            spec.ports,
            spec.tolerations,
            spec.ignores_pause,
            None if spec.mode is Mode.REPLICATED else spec.name,
            self.hard.standing(workload),
        )

    def _make_gate(self, workload: int) -> tuple[Memo[int, str | None], list[Check]]:
        spec = self.problem.workloads[workload]
        return self.replicas.node_facts.barriers(spec), self._checks[workload]

    def _make_checks(self, workload: int) -> list[Check]:
        spec = self.problem.workloads[workload]
        checks = [self._port_check(port) for port in spec.ports] if spec.ports else []
        if spec.mode is not Mode.REPLICATED:
            checks.append(self._one_per_node_check(spec.name))
        return checks + self.hard.checks(workload)

    def _port_check(self, port: Port) -> Check:
        taken = f"the host port {port.number}/{port.protocol} is taken"

        def check(node: int) -> str | None:
            bound = self._bound.get((node, port.number, port.protocol))
            if bound is None:
                return None
            clashes = bound[""] or bound[port.address] if port.address else bound.total()
            return taken if clashes else None

        return check

    def _one_per_node_check(self, name: str) -> Check:
        peers = [self._placed[peer] for peer in self._per_node.get(name, ())]

        def check(node: int) -> str | None:
            for placed in peers:
                if node in placed:
                    return "the node already has its one replica"
            return None

        return check

    def _shortage(self, workload: int, node: int) -> str:
        requests = self.problem.workloads[workload].requests
        return next(
            f"it needs {amount} of {request.resource}, and {left[node]} is free"
            for request, (left, amount) in zip(requests, self._needs[workload], strict=True)
            if left[node] < amount
        )
