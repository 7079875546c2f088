"""Random, valid selectors, tolerations, affinity and spread. Each function adds to a pod."""

from tests.labs.kube_api import Object
from tests.oracle import dice as words
from tests.oracle.dice import Dice

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
SET_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")


def _affinity(pod: Object, kind: str) -> Object:
    return pod["spec"].setdefault("affinity", {}).setdefault(kind, {})


def _expression(dice: Dice, vocabulary: dict[str, tuple[str, ...]]) -> Object:
    key = dice.choice(list(vocabulary))
    expression = {"key": key, "operator": dice.choice(("In", *SET_OPERATORS))}
    if expression["operator"] in ("In", "NotIn"):
        expression["values"] = dice.some(vocabulary[key])
    return expression


def _node_expression(dice: Dice) -> Object:
    if dice.chance(0.3):
        bound = dice.choice(("2", "8", "008", "9", "abc"))
        return {"key": "cores", "operator": dice.choice(("Gt", "Lt")), "values": [bound]}
    return _expression(dice, {**words.NODE_LABELS, words.HOST: words.NODE_NAMES})


def _node_term(dice: Dice) -> Object:
    term = {}
    if dice.chance(0.8):
        term["matchExpressions"] = [_node_expression(dice) for _ in dice.few()]
    if dice.chance(0.35):
        term["matchFields"] = [
            {"key": "metadata.name", "operator": dice.choice(("In", "NotIn")), "values": [name]}
            for name in dice.some(words.NODE_NAMES[:6])
        ]
    return term


def add_node_selector(dice: Dice, pod: Object) -> None:
    keys = dice.sample(list(words.NODE_LABELS), len(dice.few()))
    pod["spec"]["nodeSelector"] = {key: dice.choice(words.NODE_LABELS[key]) for key in keys}


def add_node_affinity(dice: Dice, pod: Object) -> None:
    terms = [_node_term(dice) for _ in range(dice.randint(1, 3))]
    _affinity(pod, "nodeAffinity")[REQUIRED] = {"nodeSelectorTerms": terms}


def _toleration(dice: Dice) -> Object:
    if dice.chance(0.2):
        toleration = {"operator": "Exists"}
    elif dice.chance(0.25):
        toleration = {"key": "node.kubernetes.io/unschedulable"}
        if dice.chance(0.6):
            toleration["operator"] = "Exists"
    elif dice.chance(0.4):
        toleration = {"key": dice.choice(words.TAINT_KEYS), "operator": "Exists"}
    else:
        toleration = {"key": dice.choice(words.TAINT_KEYS)}
        if value := dice.choice(words.TAINT_VALUES):
            toleration["value"] = value
        if dice.chance(0.5):
            toleration["operator"] = "Equal"
    if dice.chance(0.6):
        toleration["effect"] = dice.choice(words.EFFECTS)
        if toleration["effect"] == "NoExecute" and dice.chance(0.5):
            toleration["tolerationSeconds"] = dice.choice((0, 60))
    return toleration


def add_tolerations(dice: Dice, pod: Object) -> None:
    pod["spec"]["tolerations"] = [_toleration(dice) for _ in range(dice.randint(1, 4))]


def _selector(dice: Dice, vocabulary: dict[str, tuple[str, ...]], own: dict[str, str]) -> Object:
    """Often picks its owner, as real selectors do; now and then it is `{}`."""
    selector: Object = {}
    if dice.chance(0.12):
        return selector
    if dice.chance(0.7):
        key = dice.choice(list(vocabulary))
        value = own[key] if key in own and dice.chance(0.6) else dice.choice(vocabulary[key])
        selector["matchLabels"] = {key: value}
    if not selector or dice.chance(0.2):
        selector["matchExpressions"] = [_expression(dice, vocabulary) for _ in dice.few()]
    return selector


def _selection(dice: Dice, pod: Object, *key_fields: str) -> Object:
    if dice.chance(0.08):
        return {}
    selector = _selector(dice, words.POD_LABELS, pod["metadata"]["labels"])
    selection = {"labelSelector": selector}
    # The API server refuses a key that the selector or the other field already has.
    taken = {*selector.get("matchLabels", ())}
    taken.update(expression["key"] for expression in selector.get("matchExpressions", ()))
    free = [key for key in (*words.POD_LABELS, "pod-template-hash") if key not in taken]
    dice.shuffle(free)
    for field in key_fields:
        if free and dice.chance(0.25):
            selection[field] = [free.pop()]
    return selection


def _pod_term(dice: Dice, pod: Object) -> Object:
    term = _selection(dice, pod, "matchLabelKeys", "mismatchLabelKeys")
    term["topologyKey"] = dice.choice(words.TOPOLOGIES)
    if dice.chance(0.25):
        term["namespaces"] = dice.some(words.NAMESPACES)
    if dice.chance(0.3):
        vocabulary = {**words.NAMESPACE_LABELS, "kubernetes.io/metadata.name": words.NAMESPACES}
        term["namespaceSelector"] = {} if dice.chance(0.2) else _selector(dice, vocabulary, {})
    return term


def add_pod_affinity(dice: Dice, pod: Object) -> None:
    _affinity(pod, "podAffinity")[REQUIRED] = [_pod_term(dice, pod) for _ in dice.few()]


def add_pod_anti_affinity(dice: Dice, pod: Object) -> None:
    _affinity(pod, "podAntiAffinity")[REQUIRED] = [_pod_term(dice, pod) for _ in dice.few()]


def add_preferences(dice: Dice, pod: Object) -> None:
    """These must close no node."""
    for kind in dice.some(("nodeAffinity", "podAffinity", "podAntiAffinity"), most=3):
        if kind == "nodeAffinity":
            wish = {"preference": _node_term(dice)}
        else:
            wish = {"podAffinityTerm": _pod_term(dice, pod)}
        _affinity(pod, kind)[PREFERRED] = [{"weight": dice.randint(1, 100), **wish}]


def add_spread(dice: Dice, pod: Object) -> None:
    constraints = pod["spec"]["topologySpreadConstraints"] = []
    for key in dice.sample((words.HOST, words.ZONE, "rack"), len(dice.few())):
        hard = dice.chance(0.85)
        constraint = {
            **_selection(dice, pod, "matchLabelKeys"),
            "topologyKey": key,
            "maxSkew": dice.choice((1, 1, 1, 2, 3)),
            "whenUnsatisfiable": "DoNotSchedule" if hard else "ScheduleAnyway",
        }
        if hard and dice.chance(0.3):
            constraint["minDomains"] = dice.choice((1, 2, 3, 4, 20))
        for policy in "nodeAffinityPolicy", "nodeTaintsPolicy":
            if dice.chance(0.5):
                constraint[policy] = dice.choice(("Honor", "Ignore"))
        constraints.append(constraint)
    # Which nodes a spread counts only shows when the pod is kept off some.
    if dice.chance(0.35):
        dice.choice((add_node_selector, add_node_affinity))(dice, pod)
