"""Who should have which nodes, once every handover is complete."""

import heapq
from collections.abc import Mapping, Sequence

from roost.engine.territories.parties import NodeSets, Party, Separation, bits


class Holdings:
    """Each party's nodes, to which it can add only what keeps every separation."""

    def __init__(self, sets: NodeSets, nodes: Mapping[Party, int]) -> None:
        self.sets = sets
        self.nodes = dict(nodes)

    def take(self, party: Party, wanted: int, *, at_this_scale: bool = False) -> int:
        """Adds as many of the nodes as it can, and returns those."""
        taken = self.open_to(party, wanted, at_this_scale=at_this_scale)
        self.nodes[party] |= taken
        return taken

    def open_to(self, party: Party, wanted: int, *, at_this_scale: bool = False) -> int:
        """As many of the nodes as the party could have together."""
        counted = []
        for separation in party.separations if wanted else ():
            theirs = 0
            for rival in separation.rivals_of(party):
                theirs |= self._of_rival(rival)
            theirs = self.sets.widened(theirs, separation.rule.topology)
            if not separation.rule.at_most:
                wanted &= ~theirs
            if separation.is_counted_for(party):
                counted.append(separation)
        if not counted:
            return wanted
        taken = 0
        while wanted:
            bit = wanted & -wanted
            for separation in counted:
                domain = self.sets.widened(bit, separation.rule.topology)
                mine = self.nodes[party] | taken | bit
                if not self._fits(separation, domain, party, mine, at_this_scale):
                    wanted &= ~domain
                    break
            else:
                taken |= bit
                wanted ^= bit
        return taken

    def _fits(
        self, separation: Separation, domain: int, party: Party, mine: int, at_this_scale: bool
    ) -> bool:
        def there(each: Party) -> int:
            return domain & (mine if each is party else self._of_rival(each))

        if not there(separation.owner):
            return True
        most = sum(p.most_on(there(p), at_this_scale=at_this_scale) for p in separation.picked)
        return most - (separation.owner in separation.picked) <= separation.rule.at_most

    def _of_rival(self, rival: Party) -> int:
        # A node that is out of reach may run what it had for as long as it stays so.
        return self.nodes[rival] | rival.lingering & ~self.sets.ready


def near_enough(party: Party, sets: NodeSets, peers_at: Mapping[Party, int]) -> int:
    """The nodes where its Near rules hold, with its peers on the given ones."""
    nodes = sets.all
    for rule, peers in party.needs:
        theirs = 0
        for peer in peers:
            theirs |= peers_at[peer]
        if not theirs and rule.may_start and party in peers:
            theirs = sets.all
        for topology in rule.topologies:
            nodes &= sets.widened(theirs, topology)
    return nodes


class Claims:
    """Settles claims from the strongest to the weakest. What is granted beats what is not."""

    def __init__(self, sets: NodeSets, parties: Sequence[Party], pinned: Mapping[Party, int]):
        self._sets = sets
        self._free = [party for party in parties if not party.is_fixed]
        self._held = Holdings(sets, pinned)
        self.goal = self._held.nodes
        self.anchors = {party: pinned[party] & party.running for party in parties}
        """Where each party is, or is about to be. Its other nodes are only spares."""
        self._admit_incoming(parties)
        self._wait_for_lost_peers(parties)
        self._range = {party: self._range_of(party) for party in self._free}
        self._keep_grants()
        self._share_out_free_nodes()
        self._even_out()

    def _admit_incoming(self, parties: Sequence[Party]) -> None:
        # Again and again, since what must be near a party follows it.
        progress = True
        while progress:
            progress = False
            for party in sorted(parties, key=lambda each: each.is_global):
                for bit in bits(party.incoming & party.eligible & ~self.anchors[party]):
                    if bit & near_enough(party, self._sets, self.anchors) and self._win(party, bit):
                        self.anchors[party] |= bit
                        progress = True
        self._admit_mutual(parties)

    def _admit_mutual(self, parties: Sequence[Party]) -> None:
        """Those that need each other come in all together, or not at all."""
        coming = {p: p.incoming & p.eligible & ~self.anchors[p] if p.needs else 0 for p in parties}
        hoped = {party: self.anchors[party] | coming[party] for party in parties}
        goal, anchors = dict(self.goal), dict(self.anchors)
        for party in parties:
            for bit in bits(coming[party]):
                if not (bit & near_enough(party, self._sets, hoped) and self._win(party, bit)):
                    self.goal.update(goal)
                    self.anchors.update(anchors)
                    return
                self.anchors[party] |= bit

    def _win(self, party: Party, bit: int) -> bool:
        """Takes the node, if need be from workloads that run on every node."""
        if self.goal[party] & bit or self._held.take(party, bit, at_this_scale=True):
            return True
        losses = {
            rival: nodes
            for rival, nodes in self._in_the_way(party, bit).items()
            if rival.is_global and not rival.is_fixed and not party.is_global
        }
        return self._take_from(losses, party, bit, at_this_scale=True)

    def _wait_for_lost_peers(self, parties: Sequence[Party]) -> None:
        """A peer with nowhere new to go keeps the nodes that it lost, to come back to."""
        for party in parties:
            if not party.awaited_in or party.incoming & self.anchors[party] & ~party.running:
                continue
            idle = party.granted & party.eligible & ~party.running
            if party.is_global:
                self.anchors[party] |= self._held.take(party, idle & ~self._sets.live)
                continue
            # Those that it has lost come first: the rest are their neighbours in a domain.
            lost = idle & ~self._sets.live
            missing = party.missing
            for bit in (*bits(lost), *bits(idle & ~lost)):
                if missing and (self.goal[party] & bit or self._held.take(party, bit)):
                    self.anchors[party] |= bit
                    missing -= 1

    def _range_of(self, party: Party) -> int:
        """The nodes that it could have as spares, but for separations."""
        nodes = party.eligible
        if party.needs:
            there = {p: self.anchors[p] & p.running for _, peers in party.needs for p in peers}
            kept = party.granted & near_enough(party, self._sets, self.anchors)
            is_started = all(any(there[peer] for peer in peers) for _, peers in party.needs)
            nodes &= kept | (near_enough(party, self._sets, there) if is_started else 0)
        if not party.is_global:
            for topology in party.awaited_in:
                nodes &= self._sets.widened(self.anchors[party], topology)
        return nodes

    def _keep_grants(self) -> None:
        def keep(party: Party, nodes: int) -> None:
            self._held.take(party, nodes & self._range[party] & ~self.goal[party])

        ready = self._sets.ready
        for party in self._free:
            if party.missing and not party.incoming:
                keep(party, party.granted & ready)
        for party in self._free:
            if party.is_global:
                keep(party, party.granted & ready)
        # Such a workload is meant to run on a node that another would only hold in reserve.
        for party in self._free:
            if party.is_global:
                keep(party, ready)
        for nodes in (ready, ~ready):
            for party in self._free:
                keep(party, party.granted & nodes)

    def _share_out_free_nodes(self) -> None:
        """One at a time, to the party with the fewest spares."""
        for nodes in (self._sets.ready, ~self._sets.ready):
            queue = [(self._spares(p), turn, p) for turn, p in enumerate(self._free)]
            heapq.heapify(queue)
            while queue:
                spares, turn, party = heapq.heappop(queue)
                wanted = self._range[party] & nodes & ~self.goal[party]
                if not party.separations:
                    self.goal[party] |= wanted
                elif free := self._held.open_to(party, wanted):
                    self.goal[party] |= free & -free
                    heapq.heappush(queue, (spares + 1, turn, party))

    def _even_out(self) -> None:
        """Takes a spare only from those who stay the richer for it, so that it never goes back."""
        settled = {
            party: None
            for party in self._free
            if party.separations and not party.is_global and self.goal[party] == party.granted
        }
        for party in sorted(settled, key=self._spares):
            donors = {
                rival
                for separation in party.separations
                for rival in separation.rivals_of(party)
                if rival in settled and not rival.missing
            }
            wanted = self._range[party] & self._sets.ready & ~self.goal[party]
            while wanted and any(self._spares(each) > self._spares(party) + 1 for each in donors):
                bit = 1 << wanted.bit_length() - 1
                wanted ^= bit
                losses = self._in_the_way(party, bit)
                if losses and all(
                    rival in donors
                    and not nodes & (self.anchors[rival] | rival.running | rival.lingering)
                    and self._spares(rival, without=nodes) > self._spares(party)
                    for rival, nodes in losses.items()
                ):
                    self._take_from(losses, party, bit)

    def _spares(self, party: Party, without: int = 0) -> int:
        return (self.goal[party] & self._sets.ready & ~self.anchors[party] & ~without).bit_count()

    def _in_the_way(self, party: Party, bit: int) -> dict[Party, int]:
        found: dict[Party, int] = {}
        for separation in party.separations:
            domain = self._sets.widened(bit, separation.rule.topology)
            for rival in separation.rivals_of(party):
                if nodes := self.goal[rival] & domain:
                    found[rival] = found.get(rival, 0) | nodes
        return found

    def _take_from(
        self, losses: Mapping[Party, int], party: Party, bit: int, *, at_this_scale: bool = False
    ) -> bool:
        """Changes nothing unless the party then gets the node."""
        for rival, nodes in losses.items():
            self.goal[rival] &= ~nodes
        is_taken = bool(self._held.take(party, bit, at_this_scale=at_this_scale))
        for rival, nodes in losses.items():
            if is_taken:
                self.anchors[rival] &= ~nodes
            else:
                self.goal[rival] |= nodes
        return is_taken
