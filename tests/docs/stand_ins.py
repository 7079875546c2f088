"""How the docs' world maps to the labs. Every key is a regular expression."""

import re

import pytest

from tests.docs.finding import ROOT, sources

NOT_RUN = {
    r"scripts/test|\.ci/run|pytest ": "The suite can't run itself",
    r"python3? -m (benchmarks|tests)": "Takes minutes",
    r"(pip|pipx|uv tool) install ": "tests/install does that",
    r"docker (buildx )?build |roost-stack\.yml": "tests/clients/docker/check_image.py does",
    r"roost drain .*--apply": "Would take the lab's nodes out; each back end's test_drain.py does",
    r"completion (zsh|fish)": "Needs another shell",
}

# Matched against "SOURCE: COMMAND". The first that matches wins.
LABS = {
    r"guides/swarm|gateway-swarm\.md": "swarm",
    r"guides/compose|roost gateway|/roost(/docker)?\.sock|docker (compose|ps) ": "engines",
    r"/kubernetes\.md|kubectl |--kube-context|prod\.json|x2x4q|roost scheduler": "kube",
    r"docker |-H |--docker-context|--stack shop": "swarm",
    r"roost (deploy|controller|status|pause|resume|unpin|rollback|uninstall|snapshot)": "swarm",
    r"": "none",
}

# In the values, a node's name in braces is its socket.
NAMES = {
    r"scripts/roost": f"{ROOT}/scripts/roost",
    r"ssh://\w+@(pi|manager)\b|unix:///var/run/docker\.sock": "{pi}",
    r"ssh://\w+@a\b": "{a}",
    r"ssh://\w+@b\b": "{b}",
    r"ssh://\w+@c\b": "{c}",
    r"unix:///(tmp/roost|run/roost|run/roost/docker)\.sock": "{gateway}",
    r"127\.0\.0\.1:9464": "127.0.0.1:{free_port}",
    r"--kube-context (prod|staging)": "--kube-context lab",
    r"web-5d9c7b6f4-x2x4q": "web-5d9c7-x2x4q",
    r"gpu-1|(?<=roost\.held )NODE": "jetson-nano",
    r"compose\.prod\.yml": "prod.yml",
    r"manifests/": "k8s/",
    r"(?<= )types\.csv": "examples/sizing/types.csv",
    r"--selector pool=web": "--selector topology.kubernetes.io/zone=west",
    r"dump\.json": "nodes.json",
    r"snapshot\.json": "nodes.json --cluster k8s/web.yaml",
    r"helm template (shop )?\./chart": "cat k8s/web.yaml",
    # Docker would watch each update for five more seconds.
    r"docker service update ": "docker service update --detach ",
}

# In a lab, each is a busybox that waits.
IMAGES = ("nginx", "nginx:alpine", "redis:alpine")

# What is done to a machine.
EVENTS = {
    r"ssh \w+@jetson-nano sudo systemctl stop docker": lambda lab: lab.stop("jetson-nano"),
    r"ssh \w+@jetson-nano sudo systemctl start docker": lambda lab: lab.start("jetson-nano"),
}

# What a command takes for granted, and so what is run before it.
PRESUMED = {
    r"roost rollback shop_api": "docker service update --env-add CHANGED=1 shop_api",
    r'Spec\.Labels "roost\.steering"': "kill %1",
    r"--label-rm roost\.held": "docker node update --label-add roost.held=1 jetson-nano",
    r"roost plan .* -H unix:///run/roost/docker\.sock": (
        "roost gateway --listen unix:///run/roost/docker.sock --engine ssh://me@a &"
    ),
    r"x2x4q|-n shop --apply|roost size --kube-context": "kubectl apply -f pod.yaml",
}


def look_up(table, text):
    return next((value for key, value in table.items() if re.search(key, text)), None)


def _lab_of(source, step):
    if step.kind != "command" or look_up(NOT_RUN, step.text):
        return None
    return look_up(LABS, f"{source}: {step.text}")


def sessions_in(lab):
    """Parameters for a test: of each source with commands for that lab, those and its files."""
    return [
        pytest.param(
            [step for step in steps if step.kind == "file" or _lab_of(source, step) == lab],
            id=source,
        )
        # Guides go first, while the lab is still empty.
        for source, steps in sorted(sources().items(), key=lambda each: "guides/" not in each[0])
        if any(_lab_of(source, step) == lab for step in steps)
    ]
