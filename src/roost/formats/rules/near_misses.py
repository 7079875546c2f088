"""What looks like a rule but has no effect, and what its author may have meant."""

from roost.formats.rules.classic import KINDS_BY_LABEL, LABELS_BY_KIND
from roost.formats.rules.labels import RULES_LABEL, as_written
from roost.formats.rules.node_keys import guess_key, label_key, node_key
from roost.formats.suggest import closest
from roost.model import keys

PACKAGE_LABEL = "com.joyent.package"

_RULE_LABELS = (RULES_LABEL, *KINDS_BY_LABEL)


def is_near_rule_label(name: str) -> bool:
    return name.lower().startswith(("roost", "com.docker.swarm."))


def skipped_preference(descriptor: str) -> str:
    skipped = "this has no effect, since Swarm spreads only by a node's or an engine's label."
    key = node_key(descriptor.strip()) or guess_key(descriptor.strip())
    if label_key(key):
        return f"{skipped} Did you mean `{key}`?"
    if key in (keys.NODE_HOSTNAME, keys.NODE_ID, keys.NODE_NAME):
        return (
            f"{skipped} Replicas go to different nodes where they can anyway; to insist,"
            " write `max_replicas_per_node: 1`"
        )
    return f"{skipped} Write `spread: {key}` with a `weight` under x-roost"


def idle_label(name: str, text: str) -> str | None:
    """Why a label that looks like a rule is not one."""
    kind, colon, rest = name.partition(":")
    if colon and kind in LABELS_BY_KIND:
        return (
            f"this has no effect as a label. Move it to `environment`, or write"
            f' {LABELS_BY_KIND[kind]}=["{as_written(rest, text)}"]. Only roost reads those;'
            " stock Swarm reads `deploy.placement.constraints`"
        )
    if name == PACKAGE_LABEL:
        return "the sizes of Triton's packages are not known here; give the size as `mem_limit`"
    if name.lower().startswith("roost.taint."):
        return "this has no effect on a service, since it taints a node. Did you mean `tolerate`?"
    if name.lower() in ("x-roost", "roost"):
        return f"this label has no effect. Did you mean `{RULES_LABEL}`?"
    if is_near_rule_label(name):
        # The shared prefix would make every label under it look like a slip.
        by_ending = {label.rpartition(".")[2]: label for label in _RULE_LABELS}
        ending = name.lower().removeprefix("com.docker.swarm.").removeprefix("roost").lstrip("._-/")
        if meant := ending if ending in by_ending else closest(ending, by_ending, cutoff=0.75):
            return f"this label has no effect. Did you mean `{by_ending[meant]}`?"
    return None


def idle_variable(entry: str) -> str | None:
    """Why an environment entry that looks like a rule is not one."""
    name = entry.partition("=")[0]
    if name in _RULE_LABELS:
        return "this has no effect in the environment; move it to `labels`"
    kind, colon, _ = name.partition(":")
    if colon and ("==" in entry or "!=" in entry):
        meant = closest(kind, LABELS_BY_KIND, cutoff=0.75)
        return meant and f"this has no effect on placement. Did you mean `{meant}:`?"
    return None
