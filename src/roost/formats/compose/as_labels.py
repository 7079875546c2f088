"""Moves the rules that stock tools refuse or drop into the label that they carry."""

import msgspec
from msgspec.structs import replace

from roost.formats.compose.project import Project
from roost.formats.compose.schema import RULES_KEY
from roost.formats.compose.tree import Item, assignments
from roost.formats.compose.written_rules import extension_entries
from roost.formats.rules import RULES_LABEL, entries_in
from roost.formats.rules.swarm import parse_stock_constraint

# The order in which a running service's rules are read.
_LATER_KEYS = ("labels", "label_file", "environment", "env_file")


def as_labels(project: Project) -> Project:
    """The same rules, with `x-roost` and extended constraints in `deploy.labels`.

    The project must have been read without error. The result reads as its running services will:
    Swarm's `preferences` first, then the label in the order written, then the container's rules.
    """
    services = {name: _relabelled(service) for name, service in project.services.items()}
    root = project.root.with_key("services", project.root.at("services").holding(services))
    return replace(project, root=root)


def _relabelled(service: Item) -> Item:
    constraints = service.at("deploy", "placement", "constraints")
    stock = [item for item in constraints.sequence if parse_stock_constraint(item.text)]
    extended = [item for item in constraints.sequence if not parse_stock_constraint(item.text)]
    from_extension = [entry.plain() for entry in extension_entries(service)]
    if extended or from_extension:
        parts = {
            "deploy": [*(item.text for item in extended), *_labelled_entries(service)],
            RULES_KEY: from_extension,
        }
        entries = [entry for key in service.mapping for entry in parts.get(key, ())]
        deploy = service.at("deploy")
        label = Item(msgspec.json.encode(entries).decode(), deploy.origin.saying(RULES_LABEL))
        labels = {**assignments(deploy.at("labels")), RULES_LABEL: label}
        deploy = deploy.with_key("labels", deploy.at("labels").holding(labels))
        if extended:
            placement = deploy.at("placement").with_key("constraints", constraints.holding(stock))
            deploy = deploy.with_key("placement", placement)
        service = service.with_key("deploy", deploy)
    first = {k: v for k, v in service.mapping.items() if k not in (RULES_KEY, *_LATER_KEYS)}
    return service.holding(first | {k: service.at(k) for k in _LATER_KEYS if k in service.mapping})


def _labelled_entries(service: Item) -> list[object]:
    label = assignments(service.at("deploy", "labels")).get(RULES_LABEL)
    on_container = assignments(service.at("labels")).get(RULES_LABEL)
    # What both labels say is read once, and would be read twice when their texts come to differ.
    if label is None or (on_container is not None and on_container.text == label.text):
        return []
    return list(entries_in(label.text, label.origin))
