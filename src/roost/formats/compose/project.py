"""The first stage: Compose files as one merged, interpolated project, with every key kept."""

import os
import re
from collections.abc import Mapping, Sequence

from msgspec import Struct

from roost.formats.compose.dotenv import with_env_files
from roost.formats.compose.interpolation import Expansion, Variables, expand
from roost.formats.compose.loading import Loader, default_env_file, parse_compose
from roost.formats.compose.schema import is_version_1
from roost.formats.compose.tree import Item
from roost.formats.compose.values import Values
from roost.formats.reading import ReadOptions
from roost.formats.sources import Source
from roost.formats.suggest import did_you_mean
from roost.formats.yaml_tree import YamlMap
from roost.model import NOWHERE, InputError, Origin, RuleReason


class Project(Struct, frozen=True, kw_only=True):
    name: str
    directory: str
    """Where relative paths start. Those of included and extended files are absolute."""
    root: Item
    """The whole document, with `services` even for version 1, and no `include` or `extends`."""
    inactive: Mapping[str, Item]
    """The services that no active profile has. They are not in `root`."""
    is_version_1: bool
    variables: Variables
    warnings: tuple[RuleReason, ...]

    @property
    def services(self) -> Mapping[str, Item]:
        return self.root.at("services").mapping

    def plain(self, *, escaped: bool = False) -> dict[str, object]:
        """A fresh copy as plain data. With `escaped`, Docker's tools read it back unchanged."""
        return {key: item.plain(escaped=escaped) for key, item in self.root.mapping.items()}


def load_project(sources: Sequence[Source], options: ReadOptions) -> Project:
    """An unset variable is not an error yet: each item lists its own in `unset`."""
    if not sources:
        raise InputError(NOWHERE, "no Compose file was given")
    directory = os.path.dirname(sources[0].file)
    variables = with_env_files(
        {name: Expansion(value) for name, value in options.environ.items()},
        options.env_files or default_env_file(directory),
    )
    documents = [document for source in sources for document in parse_compose(source)]
    name = options.stack or _project_name(documents, variables, directory)
    variables = {**variables, "COMPOSE_PROJECT_NAME": Expansion(name)}
    values = Values([])
    root = Loader(values).load(documents, directory, variables)
    services = root.at("services")
    if not services.mapping:
        line = services.origin.line if services.origin.file == sources[0].file else 1
        raise InputError(
            Origin("", sources[0].file, line),
            "there is no service here; they go under `services:`. If this is an override file, "
            "give the file that it overrides first",
        )
    active = _active_services(services, options, variables, values)
    return Project(
        name=name,
        directory=directory,
        root=root.with_key("services", services.holding(active)),
        inactive={name: item for name, item in services.mapping.items() if name not in active},
        is_version_1=is_version_1(documents[0]),
        variables=variables,
        warnings=tuple(values.warnings),
    )


def _project_name(documents: Sequence[YamlMap], variables: Variables, directory: str) -> str:
    candidates = [variables.get("COMPOSE_PROJECT_NAME", Expansion("")).text]
    for document in reversed(documents):
        if isinstance(name := document.get("name"), str):
            candidates.append(expand(name, variables, document.origin("name")).text)
    candidates.append(os.path.basename(os.path.abspath(directory)))
    cleaned = (re.sub(r"[^a-z0-9_-]", "", name.lower()).lstrip("_-") for name in candidates)
    return next(filter(None, cleaned), "default")


def _active_services(
    services: Item, options: ReadOptions, variables: Variables, values: Values
) -> dict[str, Item]:
    from_environment = variables.get("COMPOSE_PROFILES", Expansion("")).text.split(",")
    wanted = set(options.profiles or map(str.strip, from_environment))
    profiles = {
        name: {values.text(profile) for profile in service.at("profiles").sequence}
        for name, service in services.mapping.items()
    }
    known = {profile for each in profiles.values() for profile in each}
    for profile in options.profiles:
        if profile != "*" and profile not in known:
            why = f"no service has the profile `{profile}`.{did_you_mean(profile, known)}"
            values.warn(services.origin.saying(f"profile {profile}"), why)
    # To name a service on the command line switches it on, as in Compose.
    active = {
        name: service
        for name, service in services.mapping.items()
        if not profiles[name] or "*" in wanted or profiles[name] & wanted or name in options.scale
    }
    if not active:
        raise services.error(
            f"every service needs a profile, and none is active; the files have "
            f"{', '.join(sorted(known))}. Name one with --profile"
        )
    return active
