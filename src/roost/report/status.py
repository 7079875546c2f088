"""How a live cluster stands, for people and for scripts."""

from roost.model.status import ClusterStatus, RuleStatus, ServiceStatus
from roost.report.as_json import encoded, reasons_json
from roost.report.page import Page, Style
from roost.report.reasons import counted_names, name_list

STATUS_SCHEMA = "roost.status/1"
_MOST_NODES = 8


def status_json(status: ClusterStatus) -> bytes:
    document = {
        "schema": STATUS_SCHEMA,
        "controller": status.controller,
        "paused": status.paused,
        "workloads": status.services,
        "warnings": reasons_json(status.warnings),
    }
    return encoded(document) + b"\n"


def write_status(page: Page, status: ClusterStatus) -> None:
    if status.controller:
        page.say(f"Alive: {status.controller}.", style=Style.GOOD)
    else:
        page.say("No controller is alive, so nothing is moved or mended.", style=Style.DOUBTFUL)
    if status.paused:
        page.say("Paused for every service. `roost resume` ends that.", style=Style.DOUBTFUL)
    if not status.services:
        page.say("No service has rules of roost's.")
    for service in status.services:
        _write_service(page, service)


def _write_service(page: Page, service: ServiceStatus) -> None:
    running = service.running
    nodes = name_list(page, counted_names(service.nodes), _MOST_NODES)
    states = ["paused"] * service.paused + ["updating"] * service.updating
    states += [f"{service.finished:,} finished"] * bool(service.finished)
    states += [f"{service.restarting:,} failing again and again"] * bool(service.restarting)
    page.heading(
        f"{service.service}: {running:,}/{service.wanted:,}"
        + (f" on {nodes}" if nodes else "")
        + (f" ({', '.join(states)})" if states else ""),
        Style.BOLD if service.is_sound else Style.BAD,
    )
    for rule in service.rules:
        word, style = _verdict(rule)
        page.say(f"{word:<7}{rule.rule}", 2, style, hang=7)
        if rule.why and rule.checked:
            page.say(rule.why, 11)
    if service.pin:
        page.say(f"pinned {service.pin}", 2, Style.DOUBTFUL, hang=7)
    if service.waiting:
        page.say(f"Waiting for {service.waiting}.", 2, Style.DOUBTFUL)
    for remark in service.remarks:
        page.say(remark, 2)


def _verdict(rule: RuleStatus) -> tuple[str, Style]:
    if not rule.checked:
        return "idle", Style.DOUBTFUL
    if rule.met:
        return "met", Style.PLAIN
    return ("broken", Style.BAD) if rule.hard else ("unmet", Style.DOUBTFUL)
