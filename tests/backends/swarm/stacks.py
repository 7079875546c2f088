"""Small stacks for the live tests, and the two commands that deploy them."""

import json

from tests.labs import wait_for
from tests.labs.docker import IMAGE, ROOST

# Healthy only once the test says so, by `make_healthy`, unless the node is in `HEALTHY_ON`.
GATED = {
    "test": ["CMD-SHELL", 'echo "$$HEALTHY_ON" | grep -qw "$$NODE" || test -e /tmp/healthy'],
    "interval": "1s",
    "start_period": "1h",
}


def service(*, rules=None, constraints=(), version=1, update=None, extra=None, **deploy):
    placement = {"constraints": list(constraints), **deploy.pop("placement", {})}
    return {
        "image": IMAGE,
        "command": ["sleep", str(10_000 + version)],
        "stop_grace_period": "10ms",
        "deploy": {
            "placement": placement,
            "update_config": {"monitor": "100ms", **(update or {})},
            "restart_policy": {"delay": "100ms"},
            **deploy,
        },
        **({"x-roost": rules} if rules else {}),
        **(extra or {}),
    }


def labelled(*rules, **options):
    """With its rules where a stock deploy keeps them."""
    return service(labels={"roost.rules": json.dumps(rules)}, **options)


def healthy_on(*nodes):
    environment = {"HEALTHY_ON": " ".join(nodes), "NODE": "{{.Node.Hostname}}"}
    return {"healthcheck": GATED, "environment": environment}


def stack(**services):
    mounts = (mount for each in services.values() for mount in each.get("volumes", ()))
    volumes = {mount.partition(":")[0]: {} for mount in mounts if mount[0] != "/"}
    return json.dumps({"version": "3.8", "services": services, "volumes": volumes})


def deploy(lab, *flags, check=True, to="s", **services):
    arguments = ("deploy", "-c", "-", "--resolve-image", "never", *flags, to)
    return lab.roost(*arguments, input=stack(**services), check=check)


def spawn_deploy(lab, *flags, to="s", program=ROOST, **services):
    file = lab.folder / f"{to}.yml"
    file.write_text(stack(**services))
    arguments = ("deploy", "-c", file, "--resolve-image", "never", *flags, to)
    return lab.spawn_roost(*arguments, program=program)


def stock_deploy(lab, **services):
    lab.docker("stack", "deploy", "--resolve-image=never", "-c", "-", "s", input=stack(**services))


def set_availability(lab, availability, *nodes):
    for node in nodes:
        lab.docker("node", "update", "--availability", availability, node)


def containers_of(lab, name, node):
    label = f"label=com.docker.swarm.service.name={name}"
    return lab.docker("ps", "-q", "-f", label, node=node).split()


def make_healthy(lab, name, node):
    for each in wait_for(lambda: containers_of(lab, name, node), f"{name} on {node}"):
        lab.docker("exec", each, "touch", "/tmp/healthy", node=node)


def version_of(spec):
    """Of a service's spec or a task's, as `service` numbers them."""
    return int(spec.get("TaskTemplate", spec)["ContainerSpec"]["Args"][-1]) - 10_000


def update_state(lab, name):
    return lab.api(f"/services/{name}").get("UpdateStatus", {}).get("State")


def status_of(lab, name):
    """The exit code of `roost status`, and what it says of the service."""
    done = lab.roost("status", "-o", "json", check=False)
    (found,) = (each for each in json.loads(done.stdout)["workloads"] if each["service"] == name)
    return done.returncode, found
