"""Which keys Compose files have, and what to say about one that is misspelt or misplaced.

Stock tools refuse any key that they don't know. roost refuses those that were evidently meant for
placement, and only warns of the rest, which a newer Compose may have added.
"""

from collections.abc import Iterator, Mapping

from roost.formats.compose.tree import Item
from roost.formats.suggest import closest, did_you_mean
from roost.formats.yaml_tree import YamlMap
from roost.model import InputError, RuleReason
from roost.model.findings import NO_EFFECT

RULES_KEY = "x-roost"
SECTIONS = ("services", "networks", "volumes", "configs", "secrets", "models")

_TOP_LEVEL = ("version", "name", "include", *SECTIONS)

# The keys that bear on placement, by the path in a service of the mapping that holds them.
_PLACEMENT_KEYS = {
    "": """deploy scale labels label_file environment env_file ports expose volumes volumes_from
        links external_links network_mode platform profiles container_name extends image gpus
        mem_limit mem_reservation cpu_shares cpus""",
    "deploy": "mode replicas labels placement resources update_config",
    "deploy.placement": "constraints preferences max_replicas_per_node",
    "deploy.placement.preferences": "spread",
    "deploy.resources": "limits reservations",
    "deploy.resources.limits": "cpus memory",
    "deploy.resources.reservations": "cpus memory generic_resources devices",
    "deploy.resources.reservations.generic_resources": "discrete_resource_spec",
    "deploy.resources.reservations.generic_resources.discrete_resource_spec": "kind value",
    "deploy.resources.reservations.devices": "capabilities count device_ids",
    "deploy.update_config": "order",
    "ports": "target published host_ip protocol mode",
}
_OTHER_KEYS = {
    "": """annotations attach blkio_config build cap_add cap_drop cgroup cgroup_parent command
        configs cpu_count cpu_percent cpu_period cpu_quota cpu_rt_period cpu_rt_runtime cpuset
        credential_spec depends_on develop device_cgroup_rules devices dns dns_opt dns_search
        dockerfile domainname entrypoint extra_hosts group_add healthcheck hostname init ipc
        isolation log_driver log_opt logging mac_address mem_swappiness memswap_limit models net
        networks oom_kill_disable oom_score_adj pid pids_limit post_start pre_start pre_stop
        privileged provider pull_policy pull_refresh_after read_only restart runtime secrets
        security_opt shm_size stdin_open stop_grace_period stop_signal storage_opt sysctls tmpfs
        tty ulimits use_api_socket user userns_mode uts volume_driver working_dir""",
    "deploy": "endpoint_mode restart_policy rollback_config",
    "deploy.resources.limits": "pids",
    "deploy.resources.reservations.devices": "driver options",
    "deploy.update_config": "parallelism delay failure_action monitor max_failure_ratio",
    "ports": "name app_protocol",
}
_BEARING = {path: keys.split() for path, keys in _PLACEMENT_KEYS.items()}
_KNOWN = {path: {*keys, *_OTHER_KEYS.get(path, "").split()} for path, keys in _BEARING.items()}

# Where a key belongs, for those that are often put one level out.
_HOMES = {
    key: f"{path}.{key}"
    for path in (
        "deploy.update_config",
        "deploy.resources.reservations",
        "deploy.resources",
        "deploy.placement.preferences",
        "deploy.placement",
        "deploy",
    )
    for key in _BEARING[path]
} | {
    "max_replicas": "deploy.placement.max_replicas_per_node",
    "requests": "deploy.resources.reservations",
    "nodeSelector": "deploy.placement.constraints",
    **dict.fromkeys(("affinity", "roost", "x_roost", "colocate", "separate"), RULES_KEY),
    **{key: key for key in _BEARING[""] if key not in ("cpus", "labels")},
}

# The first version of the stack format that has each key.
_SINCE = {
    ("deploy", "placement", "preferences"): 3,
    ("deploy", "update_config", "order"): 4,
    ("deploy", "resources", "reservations", "generic_resources"): 5,
    ("deploy", "placement", "max_replicas_per_node"): 8,
}


def is_version_1(document: YamlMap) -> bool:
    """Whether the services are at the top, with no `services:` above them."""
    names = [key for key in document if not key.startswith("x-")]
    if not names or not all(isinstance(document[name], dict) for name in names):
        return False
    if any(name in ("services", "networks", "volumes") for name in names):
        return False
    bodies = [body for name in names if isinstance(body := document[name], dict)]
    return any(_KNOWN[""] & body.keys() for body in bodies)


def check_top_level(root: Item) -> None:
    for key, item in root.mapping.items():
        if key in _TOP_LEVEL or key.startswith("x-"):
            continue
        hint = did_you_mean(key, _TOP_LEVEL)
        if key in _HOMES:
            hint = f" It belongs in a service, as `{_HOMES[key]}`."
        elif isinstance(item.value, dict) and _KNOWN[""] & item.value.keys():
            hint = " If it is a service, indent it under `services:`."
        raise item.error(f"a Compose file has no top-level key `{key}`.{hint}")


def check_service(service: Item, *, lenient: bool = False) -> Iterator[RuleReason]:
    return _check_keys(service, "", lenient)


def check_complete(name: str, service: Item) -> None:
    if any(service.at(key).given for key in ("image", "build", "provider")):
        return
    raise service.error(
        f"the service {name} has no `image` or `build`, so this looks like an override file, "
        "which is incomplete alone. Give the file that it overrides first: "
        f"-f BASE.yml -f {service.origin.file}"
    )


def check_stray_rules(root: Item, services: Mapping[str, Item]) -> Iterator[RuleReason]:
    """A top-level `x-roost` does nothing, unless it is there to hold anchors."""
    rules = root.at(RULES_KEY)
    if not rules.given:
        return
    used = {leaf.origin.place for service in services.values() for leaf in service.leaves()}
    if not any(leaf.origin.place in used for leaf in rules.leaves()):
        why = f"`{RULES_KEY}` has no effect at the top of the file; put it in a service"
        yield RuleReason(rules.origin, why, code=NO_EFFECT, workload="")


def check_stack_version(root: Item, service: Item) -> Iterator[RuleReason]:
    version = root.at("version").text
    major, _, minor = version.partition(".")
    if major != "3" or minor not in tuple("01234567"):
        return
    for path, since in _SINCE.items():
        if int(minor) < since and (item := service.at(*path)).given:
            why = f"`docker stack deploy` refuses this in version {version}; it needs 3.{since}"
            yield RuleReason(item.origin, why)


def _check_keys(item: Item, path: str, lenient: bool) -> Iterator[RuleReason]:
    if path and isinstance(item.value, list):
        for entry in item.value:
            yield from _check_keys(entry, path, lenient)
    if path and not isinstance(item.value, dict):
        return  # Whoever reads the value says what is wrong with its shape.
    for key, child in item.mapping.items():
        inner = f"{path}.{key}".lstrip(".")
        if key.startswith("x-"):
            if inner != RULES_KEY and (key == RULES_KEY or closest(key, [RULES_KEY], 0.8)):
                why = (
                    f"`{key}` has no effect here; write `{RULES_KEY}` beside the service's `image`"
                )
                yield RuleReason(child.origin, why, code=NO_EFFECT)
        elif key not in _KNOWN[path]:
            try:
                yield _unknown_key(key, child, path)
            except InputError as error:
                if not lenient:
                    raise
                yield RuleReason(error.origin, error.problem, code=NO_EFFECT, is_fatal=True)
        elif inner in _KNOWN:
            yield from _check_keys(child, inner, lenient)


def _unknown_key(key: str, item: Item, path: str) -> RuleReason:
    refusal = f"Docker refuses `{key}` " + (f"under `{path}`" if path else "in a service")
    near = None if key in _HOMES else closest(key, sorted(_KNOWN[path]), 0.75)
    if near in _BEARING[path]:
        raise InputError(item.origin, f"{refusal}. Did you mean `{near}`?")
    if near is None and (meant := key if key in _HOMES else closest(key, _HOMES, 0.8)):
        home = _HOMES[meant]
        if path == "deploy.resources.limits" and meant == "mem_limit":
            home = f"{path}.memory"
        where = f"`{home}`" if "." in home else f"`{home}` in the service itself"
        raise InputError(item.origin, f"{refusal}, and it would have no effect. Write {where}")
    if path.startswith(("deploy.placement", "deploy.resources")):
        raise InputError(item.origin, f"{refusal}; it takes {', '.join(sorted(_KNOWN[path]))}")
    hint = f" Did you mean `{near}`?" if near else ""
    return RuleReason(item.origin, f"roost doesn't know this key, and Docker may refuse it.{hint}")
