"""What there is to tell of a drain."""

from collections.abc import Iterator, Mapping, Sequence, Set

from msgspec.structs import replace

from roost.model import Change, NodeState, Outcome, Problem
from roost.model.drain import DrainRequest, DrainResult, Hindrance, Wave
from roost.model.findings import NOT_CHECKED
from roost.model.wording import count_of, some_of
from roost.report.as_json import answer_json, reasons_json
from roost.report.summary import Notice, NoticeList, StepList, Summary, Tone, step_rows

SCHEMA = "roost.drain/1"


def how_of(move: Change) -> str:
    return "stop-first" if move.stops_first else "start-first"


def drain_summary(problem: Problem, request: DrainRequest, found: DrainResult) -> Summary:
    headline, tone = _verdict(request, found)
    remarks = []
    if left_out := sum(
        each.wanted - sum(each.before.values()) for each in found.outcomes if each.unplaced
    ):
        remarks.append(
            f"It leaves aside {count_of(left_out, 'replica')} with no node as things are."
        )
    asked = set(request.nodes)
    if down := [n.name for n in problem.nodes if n.state is NodeState.DOWN and n.name in asked]:
        remarks.append(
            f"Down already, and so not checked for local data: {some_of(down, 8)}."
            + " Each must come back before the next wave." * request.rolling
        )
    stuck = {each.node for each in found.blocked}
    if any(each.code == NOT_CHECKED for each in problem.warnings):
        remarks.append("Some of the input was not checked; the warnings say what.")
    return Summary(
        headline=headline,
        tone=tone,
        remarks=remarks,
        cut_short_of="a way" * found.timed_out,
        notes=problem.notes,
        steps=[_steps(problem, at, wave, stuck) for at, wave in enumerate(found.waves, 1)],
        notices=[
            NoticeList("Blocked", "bad", [_notice(problem, each) for each in found.blocked]),
            NoticeList("Downtime", "warn", [_notice(problem, each) for each in found.downtime]),
        ],
    )


def _verdict(request: DrainRequest, found: DrainResult) -> tuple[str, Tone]:
    nodes = count_of(len(request.nodes), "node")
    if found.blocked:
        stuck = len({each.node for each in found.blocked})
        which = nodes if stuck == len(request.nodes) else f"{stuck:,} of {nodes}"
        if any(each.proven for each in found.blocked):
            return f"Blocked: {which} can't be taken out.", "bad"
        return f"No safe way was found to take out {which}, though one may exist.", "bad"
    waves = f" in {count_of(len(found.waves), 'wave')}" * (len(found.waves) > 1)
    start = f"{nodes} can be taken out{' and brought back' * request.rolling}{waves}"
    moves = count_of(len(found.changes), "move")
    if down := len({each.workload for each in found.downtime}):
        return f"{start}, with {moves} and downtime for {count_of(down, 'workload')}.", "warn"
    return f"{start}, with {moves} and no downtime.", "good"


def _steps(problem: Problem, number: int, wave: Wave, stuck: Set[int]) -> StepList:
    def worded(move: Change) -> Change:
        words = how_of(move) + ", with the one above" * move.with_previous
        is_aside = move.source not in wave.nodes
        return replace(move, why=words + ", to make room" * is_aside)

    stops = (replace(stop, why="stops with the node") for stop in wave.stops)
    names = some_of([problem.nodes[node].name for node in wave.nodes], 8)
    title = f"Wave {number:,}: {names}"
    if not stuck.isdisjoint(wave.nodes):
        title += ", which is blocked"
    elif not wave.moves and not wave.stops:
        title += ", with nothing to move"
    return StepList(title, "How", step_rows(problem, [*map(worded, wave.moves), *stops]))


def _notice(problem: Problem, hindrance: Hindrance) -> Notice:
    return Notice(
        workload_of(problem, hindrance) or "", hindrance.node, [hindrance.reason], hindrance.fixes
    )


def workload_of(problem: Problem, hindrance: Hindrance) -> str | None:
    return None if hindrance.workload is None else problem.workloads[hindrance.workload].name


def drain_json(
    problem: Problem, found: DrainResult, outcomes: Sequence[Outcome], seconds: Mapping[str, float]
) -> Iterator[bytes]:
    def name(node: int | None) -> str | None:
        return None if node is None else problem.nodes[node].name

    def change(each: Change) -> dict[str, object]:
        return {"workload": problem.workloads[each.workload].name, "from": name(each.source)}

    def move(each: Change) -> dict[str, object]:
        joint = {"with_previous": True} if each.with_previous else {}
        return change(each) | {"to": name(each.target), "how": how_of(each), **joint}

    def hindrance(each: Hindrance) -> dict[str, object]:
        about = {"workload": workload_of(problem, each), "node": name(each.node)}
        return about | reasons_json([each.reason])[0] | {"proven": each.proven, "fixes": each.fixes}

    waves = [
        {
            "nodes": list(map(name, wave.nodes)),
            "moves": list(map(move, wave.moves)),
            "stops": list(map(change, wave.stops)),
        }
        for wave in found.waves
    ]
    rest = {
        "waves": waves,
        "blocked": list(map(hindrance, found.blocked)),
        "downtime": list(map(hindrance, found.downtime)),
    }
    return answer_json(SCHEMA, problem, outcomes, rest, found.timed_out, seconds)
