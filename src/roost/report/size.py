"""What there is to tell of the cheapest nodes: a quote, JSON, and a cluster file."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal

from msgspec.structs import replace

from roost.model import CPU, MEMORY, NANO, UNLIMITED, NodeInfo, NodeState, Outcome, Value, keys
from roost.model.results import running_after
from roost.model.sizing import SizeResult, price_of
from roost.model.wording import count_of, some_of
from roost.report.as_json import answer_json
from roost.report.changes import trouble_rank
from roost.report.drain import how_of
from roost.report.plan import trouble_notices
from roost.report.summary import Grid, StepList, Summary, Tone, step_rows

SCHEMA = "roost.size/1"
_FULL = 0.6


def outcomes_of(found: SizeResult) -> list[Outcome]:
    """As in a plan, with `before` as it was before the moves."""
    before: dict[str, Counter[str]] = defaultdict(Counter)
    live = {node.name for node in found.start.nodes[: found.present] if node.state.is_live}
    for workload in (each for each in found.start.workloads if not each.terminating):
        before[workload.name].update({n: k for n, k in workload.running.items() if n in live})
    return [replace(each, before=dict(before[each.name])) for each in found.plan.outcomes]


def size_summary(found: SizeResult, *, is_priced: bool) -> Summary:
    def cost(units: int) -> str:
        return f"{price_of(units):,f}" if is_priced else count_of(int(price_of(units)), "node")

    nodes, new = count_of(len(found.moved.nodes), "node"), len(found.offers) - found.present
    parts = [f"{nodes}, for {cost(found.price)}." if is_priced else f"{nodes}."]
    if found.present:
        changes = [f"add {new:,}"] * bool(new) + [f"remove {len(found.remove):,}"] * bool(
            found.remove
        )
        changes += [f"make {count_of(len(found.moves), 'move')}"] * bool(found.moves)
        saved = found.present_price - found.price
        effect = f"saves {cost(saved)}" if saved > 0 else f"costs {cost(-saved)} more"
        ending = f", which {effect}." if saved and is_priced else "."
        parts.append(some_of(changes).capitalize() + ending if changes else "Change nothing.")
    outcomes, cheaper = found.plan.outcomes, "costs less" if is_priced else "has fewer"
    left_out, unmet = sum(o.unplaced for o in outcomes), sum(len(o.unmet) for o in outcomes)
    parts += [f"{count_of(left_out, 'replica')} left out."] * bool(left_out)
    parts += [f"{unmet:,} {'wish' if unmet == 1 else 'wishes'} unmet."] * bool(unmet)
    remarks = [f"No answer {cheaper}."]
    if found.bound < found.price:
        share = f"{(found.price - found.bound) / found.price:.1%}"
        step = 10 ** max(len(str(found.price)) - 4, 0)  # Four figures, and still a bound.
        least = cost(found.bound - found.bound % step * is_priced)
        remarks = [f"No answer {cheaper} than {least}, so at most {share} more could be saved."]
    if found.at_risk:
        names = some_of(found.at_risk, 5)
        remarks.append(f"No nodes on offer would let {names} survive that loss.")
    if found.unfit:
        remarks.append(f"A type with no room for {some_of(found.unfit, 5)} is not bought.")
    if found.sold_out:
        remarks.append(f"A `max` or a pool's limit allows no more of {some_of(found.sold_out, 5)}.")
    if not found.moved.nodes and not left_out:
        remarks.append("No replica needs a node. What runs on every node calls for none.")
    tone: Tone = "bad" if left_out or found.at_risk else "warn" if unmet else "good"
    moves = [
        replace(m, why=how_of(m) + ", with the one above" * m.with_previous) for m in found.moves
    ]
    return Summary(
        headline=" ".join(parts),
        tone=tone,
        remarks=remarks,
        cut_short_of="a cheaper answer" * found.timed_out,
        notices=trouble_notices(sorted(outcomes, key=trouble_rank), "Still broken"),
        notes=found.moved.notes,
        grids=[
            each for each in (_quote(found, is_priced), _removals(found, is_priced)) if each.rows
        ],
        steps=[
            StepList(
                "Moves" + ", once the new nodes have joined" * bool(new),
                "How",
                step_rows(found.start, moves),
            )
        ]
        * bool(moves),
    )


def _quote(found: SizeResult, is_priced: bool) -> Grid:
    lines: dict[tuple[str, str, int], list[int]] = defaultdict(list)
    for node, offer in enumerate(found.offers):
        if node not in found.remove:
            lines[offer.type or offer.node.name, offer.zone, offer.price].append(node)
    booked, rows = _booked(found), []
    places = max((-int(price_of(price).as_tuple().exponent) for _, _, price in lines), default=0)
    for (kind, zone, price), nodes in sorted(lines.items()):
        new = [f"{sum(node >= found.present for node in nodes):,}"] * bool(found.present)
        prices = [f"{price_of(price * n):,.{max(places, 0)}f}" for n in (1, len(nodes))] * is_priced
        tightest = _tightest([found.start.nodes[node] for node in nodes], booked)
        rows.append([kind, zone or "-", f"{len(nodes):,}", *new, *prices, tightest])
    headings = [
        "Type",
        "Zone",
        "Count",
        *["New"] * bool(found.present),
        *["Price", "Total"] * is_priced,
        "Decided by",
    ]
    return Grid("", headings, rows)


def _removals(found: SizeResult, is_priced: bool) -> Grid:
    gone = [found.offers[node] for node in found.remove]
    rows = [
        [o.node.name, o.type or "-", o.zone or "-", *[f"{price_of(o.price):,f}"] * is_priced]
        for o in gone
    ]
    return Grid("To remove", ["Node", "Type", "Zone", *["Price"] * is_priced], rows)


def _booked(found: SizeResult, *, only_others: bool = False) -> dict[str, Counter[str]]:
    booked: dict[str, Counter[str]] = defaultdict(Counter)
    for workload, running in zip(
        found.moved.workloads, running_after(found.moved, found.plan), strict=True
    ):
        for node, count in () if only_others and workload.given else running.items():
            booked[node].update({each.resource: count * each.amount for each in workload.requests})
    return booked


def _tightest(nodes: Sequence[NodeInfo], booked: Mapping[str, Counter[str]]) -> str:
    """Where nothing is nearly full, rules or spare room for a loss called for the nodes."""
    used = sum((booked[node.name] for node in nodes), Counter[str]())
    shares = {
        r: amount / max(sum(n.capacity.get(r, 0) for n in nodes), 1) for r, amount in used.items()
    }
    resource = max(shares, key=shares.__getitem__, default=CPU)
    words = f"{resource} {shares.get(resource, 0):.0%} full"
    return words if shares.get(resource, 0) >= _FULL else f"rules or headroom ({words})"


def size_json(
    found: SizeResult, outcomes: Sequence[Outcome], seconds: Mapping[str, float]
) -> Iterator[bytes]:
    start = found.start
    nodes = [
        {
            "name": node.name,
            "type": offer.type or None,
            "zone": offer.zone or None,
            "price": number_of(offer.price),
            "new": at >= found.present,
        }
        for at, (node, offer) in enumerate(zip(start.nodes, found.offers, strict=True))
        if at not in found.remove
    ]
    moves = [
        {
            "workload": start.workloads[move.workload].name,
            "from": start.nodes[move.source].name,
            "to": start.nodes[move.target].name,
            "why": f"frees {start.nodes[move.source].name}"
            if move.source in found.remove
            else "makes room",
            "how": how_of(move),
            **({"with_previous": True} if move.with_previous else {}),
        }
        for move in found.moves
        if move.source is not None and move.target is not None
    ]
    rest = {
        "price": number_of(found.price),
        "present_price": number_of(found.present_price) if found.present else None,
        "bound": number_of(found.bound),
        "proven": found.bound >= found.price,
        "nodes": nodes,
        "remove": [start.nodes[node].name for node in found.remove],
        "moves": moves,
        "at_risk": found.at_risk,
    }
    return answer_json(SCHEMA, start, outcomes, rest, found.timed_out, seconds)


def number_of(units: int) -> float:
    price = price_of(units)
    return int(price) if price == int(price) else float(price)


def cluster_entries(found: SizeResult, *, with_running: bool) -> list[dict[str, object]]:
    """A file can name only the given workloads, so what others take is left out of the amounts."""
    others, running = _booked(found, only_others=True), defaultdict[str, dict[str, int]](dict)
    for outcome in found.plan.outcomes if with_running else ():
        for node, count in outcome.nodes.items() if outcome.given else ():
            running[node][outcome.name] = count
    return [_entry(node, others[node.name], running[node.name]) for node in found.moved.nodes]


def _entry(node: NodeInfo, taken: Counter[str], running: Mapping[str, int]) -> dict[str, object]:
    def labels(prefix: str) -> dict[str, Value]:
        return {
            k.removeprefix(prefix): v for k, v in node.attributes.items() if k.startswith(prefix)
        }

    amounts = {r: max(n - taken[r], 0) for r, n in node.capacity.items() if n < UNLIMITED // 2}
    cpus, memory = amounts.pop(CPU, None), amounts.pop(MEMORY, None)
    entry = {
        "name": node.name,
        "role": "manager" if node.attributes.get(keys.NODE_ROLE) == "manager" else None,
        "arch": node.attributes.get(keys.NODE_ARCH),
        "os": node.attributes.get(keys.NODE_OS),
        "ip": node.attributes.get(keys.NODE_IP)
        if node.attributes.get(keys.NODE_IP) != node.name
        else None,
        "cpus": None if cpus is None else f"{(Decimal(cpus) / NANO).normalize():f}",
        "memory": None if memory is None else _bytes(memory),
        "resources": {
            r: _bytes(n) if r.endswith("storage") or r.startswith("hugepages-") else n
            for r, n in amounts.items()
        },
        "labels": labels(keys.NODE_LABEL),
        "engine_labels": labels(keys.ENGINE_LABEL),
        "taints": list(map(str, node.taints)),
        "state": None if node.state is NodeState.READY else node.state.value,
        "running": dict(running),
    }
    return {key: value for key, value in entry.items() if value}


def _bytes(amount: int) -> str:
    units = (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10), ("b", 1))
    return next(f"{amount // size}{unit}" for unit, size in units if not amount % size)
