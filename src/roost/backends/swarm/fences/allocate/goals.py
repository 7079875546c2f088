"""Who should have which nodes, once every handover is complete."""

import heapq
from collections.abc import Mapping, Sequence

from roost.backends.swarm.fences.allocate.services import FencedService, NodeSets, Separation, bits


class AllowLists:
    """Each service's nodes, to which it can add only what keeps every separation."""

    def __init__(self, sets: NodeSets, nodes: Mapping[FencedService, int]) -> None:
        self.sets = sets
        self.nodes = dict(nodes)

    def take(self, service: FencedService, wanted: int, *, at_this_scale: bool = False) -> int:
        """Adds as many of the nodes as it can, and returns those."""
        taken = self.open_to(service, wanted, at_this_scale=at_this_scale)
        self.nodes[service] |= taken
        return taken

    def open_to(self, service: FencedService, wanted: int, *, at_this_scale: bool = False) -> int:
        """As many of the nodes as the service could have together."""
        counted = []
        for separation in service.separations if wanted else ():
            theirs = 0
            for rival in separation.rivals_of(service):
                theirs |= self._of_rival(rival)
            theirs = self.sets.widened(theirs, separation.rule.topology)
            if not separation.rule.at_most:
                wanted &= ~theirs
            if separation.is_counted_for(service):
                counted.append(separation)
        if not counted:
            return wanted
        taken = 0
        while wanted:
            bit = wanted & -wanted
            for separation in counted:
                domain = self.sets.widened(bit, separation.rule.topology)
                mine = self.nodes[service] | taken | bit
                if not self._fits(separation, domain, service, mine, at_this_scale):
                    wanted &= ~domain
                    break
            else:
                taken |= bit
                wanted ^= bit
        return taken

    def _fits(
        self,
        separation: Separation,
        domain: int,
        service: FencedService,
        mine: int,
        at_this_scale: bool,
    ) -> bool:
        def there(each: FencedService) -> int:
            return domain & (mine if each is service else self._of_rival(each))

        if not there(separation.owner):
            return True
        most = sum(p.most_on(there(p), at_this_scale=at_this_scale) for p in separation.picked)
        return most - (separation.owner in separation.picked) <= separation.rule.at_most

    def _of_rival(self, rival: FencedService) -> int:
        # A node that is out of reach may run what it had for as long as it stays so.
        return self.nodes[rival] | rival.lingering & ~self.sets.ready


def near_enough(
    service: FencedService, sets: NodeSets, peers_at: Mapping[FencedService, int]
) -> int:
    """The nodes where its Near rules hold, with its peers on the given ones."""
    nodes = sets.all
    for rule, peers in service.needs:
        theirs = 0
        for peer in peers:
            theirs |= peers_at[peer]
        if not theirs and rule.may_start and service in peers:
            theirs = sets.all
        for topology in rule.topologies:
            nodes &= sets.widened(theirs, topology)
    return nodes


class Goals:
    """Settles claims from the strongest to the weakest. What is granted beats what is not."""

    def __init__(
        self, sets: NodeSets, services: Sequence[FencedService], pinned: Mapping[FencedService, int]
    ):
        self._sets = sets
        self._free = [service for service in services if not service.is_fixed]
        self._held = AllowLists(sets, pinned)
        self.goal = self._held.nodes
        self.anchors = {service: pinned[service] & service.running for service in services}
        """Where each service is, or is about to be. Its other nodes are only spares."""
        self._admit_incoming(services)
        self._wait_for_lost_peers(services)
        self._range = {service: self._range_of(service) for service in self._free}
        self._keep_grants()
        self._share_out_free_nodes()
        self._even_out()

    def _admit_incoming(self, services: Sequence[FencedService]) -> None:
        # Again and again, since what must be near a service follows it.
        progress = True
        while progress:
            progress = False
            for service in sorted(services, key=lambda each: each.is_global):
                for bit in bits(service.incoming & service.eligible & ~self.anchors[service]):
                    if bit & near_enough(service, self._sets, self.anchors) and self._win(
                        service, bit
                    ):
                        self.anchors[service] |= bit
                        progress = True
        self._admit_mutual(services)

    def _admit_mutual(self, services: Sequence[FencedService]) -> None:
        """Those that need each other come in all together, or not at all."""
        coming = {p: p.incoming & p.eligible & ~self.anchors[p] if p.needs else 0 for p in services}
        hoped = {service: self.anchors[service] | coming[service] for service in services}
        goal, anchors = dict(self.goal), dict(self.anchors)
        for service in services:
            for bit in bits(coming[service]):
                if not (bit & near_enough(service, self._sets, hoped) and self._win(service, bit)):
                    self.goal.update(goal)
                    self.anchors.update(anchors)
                    return
                self.anchors[service] |= bit

    def _win(self, service: FencedService, bit: int) -> bool:
        """Takes the node, if need be from workloads that run on every node."""
        if self.goal[service] & bit or self._held.take(service, bit, at_this_scale=True):
            return True
        losses = {
            rival: nodes
            for rival, nodes in self._in_the_way(service, bit).items()
            if rival.is_global and not rival.is_fixed and not service.is_global
        }
        return self._take_from(losses, service, bit, at_this_scale=True)

    def _wait_for_lost_peers(self, services: Sequence[FencedService]) -> None:
        """A peer with nowhere new to go keeps the nodes that it lost, to come back to."""
        for service in services:
            if (
                not service.awaited_in
                or service.incoming & self.anchors[service] & ~service.running
            ):
                continue
            idle = service.granted & service.eligible & ~service.running
            if service.is_global:
                self.anchors[service] |= self._held.take(service, idle & ~self._sets.live)
                continue
            # Those that it has lost come first: the rest are their neighbours in a domain.
            lost = idle & ~self._sets.live
            missing = service.missing
            for bit in (*bits(lost), *bits(idle & ~lost)):
                if missing and (self.goal[service] & bit or self._held.take(service, bit)):
                    self.anchors[service] |= bit
                    missing -= 1

    def _range_of(self, service: FencedService) -> int:
        """The nodes that it could have as spares, but for separations."""
        nodes = service.eligible
        if service.needs:
            there = {p: self.anchors[p] & p.running for _, peers in service.needs for p in peers}
            kept = service.granted & near_enough(service, self._sets, self.anchors)
            is_started = all(any(there[peer] for peer in peers) for _, peers in service.needs)
            nodes &= kept | (near_enough(service, self._sets, there) if is_started else 0)
        if not service.is_global:
            for topology in service.awaited_in:
                nodes &= self._sets.widened(self.anchors[service], topology)
        return nodes

    def _keep_grants(self) -> None:
        def keep(service: FencedService, nodes: int) -> None:
            self._held.take(service, nodes & self._range[service] & ~self.goal[service])

        ready = self._sets.ready
        for service in self._free:
            if service.missing and not service.incoming:
                keep(service, service.granted & ready)
        for service in self._free:
            if service.is_global:
                keep(service, service.granted & ready)
        # Such a workload is meant to run on a node that another would only hold in reserve.
        for service in self._free:
            if service.is_global:
                keep(service, ready)
        for nodes in (ready, ~ready):
            for service in self._free:
                keep(service, service.granted & nodes)

    def _share_out_free_nodes(self) -> None:
        """One at a time, to the service with the fewest spares."""
        for nodes in (self._sets.ready, ~self._sets.ready):
            queue = [(self._spares(p), turn, p) for turn, p in enumerate(self._free)]
            heapq.heapify(queue)
            while queue:
                spares, turn, service = heapq.heappop(queue)
                wanted = self._range[service] & nodes & ~self.goal[service]
                if not service.separations:
                    self.goal[service] |= wanted
                elif free := self._held.open_to(service, wanted):
                    self.goal[service] |= free & -free
                    heapq.heappush(queue, (spares + 1, turn, service))

    def _even_out(self) -> None:
        """Takes a spare only from those who stay the richer for it, so that it never goes back."""
        settled = {
            service: None
            for service in self._free
            if service.separations
            and not service.is_global
            and self.goal[service] == service.granted
        }
        for service in sorted(settled, key=self._spares):
            donors = {
                rival
                for separation in service.separations
                for rival in separation.rivals_of(service)
                if rival in settled and not rival.missing
            }
            wanted = self._range[service] & self._sets.ready & ~self.goal[service]
            while wanted and any(self._spares(each) > self._spares(service) + 1 for each in donors):
                bit = 1 << wanted.bit_length() - 1
                wanted ^= bit
                losses = self._in_the_way(service, bit)
                if losses and all(
                    rival in donors
                    and not nodes & (self.anchors[rival] | rival.running | rival.lingering)
                    and self._spares(rival, without=nodes) > self._spares(service)
                    for rival, nodes in losses.items()
                ):
                    self._take_from(losses, service, bit)

    def _spares(self, service: FencedService, without: int = 0) -> int:
        return (
            self.goal[service] & self._sets.ready & ~self.anchors[service] & ~without
        ).bit_count()

    def _in_the_way(self, service: FencedService, bit: int) -> dict[FencedService, int]:
        found: dict[FencedService, int] = {}
        for separation in service.separations:
            domain = self._sets.widened(bit, separation.rule.topology)
            for rival in separation.rivals_of(service):
                if nodes := self.goal[rival] & domain:
                    found[rival] = found.get(rival, 0) | nodes
        return found

    def _take_from(
        self,
        losses: Mapping[FencedService, int],
        service: FencedService,
        bit: int,
        *,
        at_this_scale: bool = False,
    ) -> bool:
        """Changes nothing unless the service then gets the node."""
        for rival, nodes in losses.items():
            self.goal[rival] &= ~nodes
        is_taken = bool(self._held.take(service, bit, at_this_scale=at_this_scale))
        for rival, nodes in losses.items():
            if is_taken:
                self.anchors[rival] &= ~nodes
            else:
                self.goal[rival] |= nodes
        return is_taken
