"""The second stage: a project as workloads."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from roost.formats.compose import schema
from roost.formats.compose.ports import check_port_count
from roost.formats.compose.project import Project, load_project
from roost.formats.compose.routes import Form, route_note
from roost.formats.compose.values import Values
from roost.formats.compose.workloads import ServiceReader
from roost.formats.reading import Reading, ReadOptions
from roost.formats.sources import Source
from roost.model import RuleReason
from roost.model.wording import some_of


def read_compose(sources: Sequence[Source], options: ReadOptions) -> Reading:
    return read_project(load_project(sources, options), options)


def read_project(project: Project, options: ReadOptions) -> Reading:
    values = Values(list(project.warnings), _unset_under_deploy(project))
    has_deploy = any("deploy" in service.mapping for service in project.services.values())
    is_stack = options.run_as == "stack" if options.run_as else has_deploy
    _check_keys(project, values.warnings, is_stack, options.to_check)
    check_port_count(project.services.values())

    reading = Reading(stack=project.name)
    forms: set[Form] = set()
    for name, service in project.services.items():
        if service.at("provider").given:
            continue  # A plugin supplies it, and no container runs.
        earlier = len(values.warnings)
        reader = ServiceReader(project, name, values, options.scale.get(name), is_stack=is_stack)
        reading.workloads.append(reader.workload())
        if not is_stack and not reader.is_global:
            reading.mounts[name] = reader.engine_mounts(options.environ.get("PWD", ""))
        if reader.count is None and not reader.is_global:
            reading.uncounted.add(name)
        values.warnings += reader.written.rule_set.warnings
        values.warnings[earlier:] = _owned(values.warnings[earlier:], name)
        forms |= reader.written.forms
    values.warn_of_other_variables(project.root)

    # Services that share an anchor share its faults.
    distinct = {(each.origin.place, each.origin.text, each.why): each for each in values.warnings}
    reading.warnings = list(distinct.values())
    is_told = options.run_as or (is_stack and options.stack)
    notes = (
        None if is_told else _assumption(project.name, is_stack=is_stack),
        route_note(forms, is_stack=is_stack),
        _profiles_note(project),
        _env_file_note(list(values.from_files)) if is_stack else None,
    )
    reading.notes = [note for note in notes if note]
    return reading


def _unset_under_deploy(project: Project) -> list[str]:
    names = (
        unset.name
        for service in project.services.values()
        for key in ("replicas", "placement", "resources")
        for leaf in service.at("deploy", key).leaves()
        for unset in leaf.unset
    )
    return list(dict.fromkeys(names))


def _owned(warnings: Iterable[RuleReason], service: str) -> list[RuleReason]:
    return [replace(each, workload=service) if each.code else each for each in warnings]


def _check_keys(
    project: Project, warnings: list[RuleReason], is_stack: bool, lenient: bool
) -> None:
    for name, service in project.services.items():
        warnings += _owned(schema.check_service(service, lenient=lenient), name)
        schema.check_complete(name, service)
        if is_stack:
            warnings += schema.check_stack_version(project.root, service)
    warnings += schema.check_stray_rules(project.root, {**project.services, **project.inactive})


def _assumption(name: str, *, is_stack: bool) -> str:
    if is_stack:
        note = f"Read as the stack {name}: reservations and host-mode ports are booked"
    else:
        note = (
            f"Read as {name} on plain engines: memory and CPU limits and published ports are booked"
        )
    other = "engines" if is_stack else "stack"
    return f"{note} (or say --as {other})."


def _profiles_note(project: Project) -> str | None:
    if not project.inactive:
        return None
    return f"Left out, being in no active profile: {some_of(list(project.inactive))}."


def _env_file_note(names: Sequence[str]) -> str | None:
    if not names:
        return None
    return f"{some_of(names)} came from an env file, which `docker stack deploy` doesn't read."
