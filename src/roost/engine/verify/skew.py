"""Scaling down may leave a skew that was already there, but not make it grow.

Additions need no such check. Where all the picked workloads carry a hard spread, one that is
admitted can't raise the skew above `max_skew`.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from roost.engine.verify.census import Census, Tally
from roost.model import Spread


class SkewLimit(NamedTuple):
    workload: int
    rule: Spread
    tally: Tally
    most: int


def skew_limits(census: Census, surplus: Mapping[int, int]) -> list[SkewLimit]:
    """The limits that the end state must keep. Call it before anything is removed.

    `surplus` is how many replicas each scaled-down workload must lose. There is no limit where
    every choice of them might break it.
    """
    if not surplus:
        return []
    carriers: dict[Spread, set[int]] = defaultdict(set)
    for index, workload in enumerate(census.workloads):
        for rule in workload.rules:
            if isinstance(rule, Spread) and rule.weight is None and not workload.terminating:
                carriers[rule].add(index)

    limits: dict[int, list[SkewLimit]] = defaultdict(list)
    for rule, indexes in carriers.items():
        shrinking = [index for index in indexes if index in surplus]
        if len(shrinking) != 1:
            continue
        tally = census.spread(shrinking[0], rule)
        scopes = {census.sites.counted(census.workloads[index], rule) for index in indexes}
        if (
            shrinking[0] in tally.members
            and tally.members <= indexes
            and tally.domains.size >= max(rule.min_domains, 1)
            and all(scope is tally.domains or scope.of == tally.domain_of for scope in scopes)
        ):
            most = max(rule.max_skew, tally.skew())
            limits[shrinking[0]].append(SkewLimit(shrinking[0], rule, tally, most))

    # Two spreads of one workload can each need the replica that the other would give up.
    return [
        limit
        for index, (limit, *others) in limits.items()
        if not others and _can_keep(limit, census.placed[index], surplus[index])
    ]


def _can_keep(limit: SkewLimit, placed: Mapping[int, int], surplus: int) -> bool:
    """The workload's replicas may all be in domains that other workloads leave short."""
    counts = dict(limit.tally.counts)
    own: Counter[int] = Counter()
    for node, count in placed.items():
        domain = limit.tally.domain_of[node]
        if domain is None:
            surplus -= count
        else:
            own[domain] += count
    while surplus > 0:
        highest = max(counts[domain] for domain in own)
        for domain in [domain for domain in own if counts[domain] == highest][:surplus]:
            counts[domain] -= 1
            own[domain] -= 1
            surplus -= 1
        own = +own
    least = min(counts.values()) if len(counts) == limit.tally.domains.size else 0
    return max(counts.values(), default=0) - least <= limit.most
