"""Deployments on real kubelets under steady requests, and a way to reboot their nodes."""

import shlex
import sys
from collections import Counter
from contextlib import ExitStack, contextmanager

from tests.backends.kubernetes.live import deployment, near
from tests.backends.kubernetes.moving import condition, thing
from tests.labs import wait_for
from tests.labs.kubelets import IMAGE, SCRIPT

DEPLOYMENTS = {"lone": 1, "web": 2, "db": 1, "app": 1}
_CLIENT = """
import http.client, random, select, sys
results = []
while not select.select([sys.stdin], [], [], 0.1)[0]:
    # A try before the Service is up leaves a conntrack entry with no NAT, which would fail a later
    # request from the same port. So those tries use ports that the kernel doesn't hand out.
    source = None if results else ("", random.randrange(10000, 30000))
    connection = http.client.HTTPConnection(sys.argv[1], timeout=10, source_address=source)
    try:
        connection.request("GET", "/")
        results.append(connection.getresponse().read().decode().strip())
    except Exception as error:
        results.append(f"failed: {error!r}")
    connection.close()
    if results[0].startswith("failed"):  # The Service is not up yet.
        results.clear()
    elif len(results) == 1:
        print("up", flush=True)
print("\\n".join(results))
"""
# It is slow to start, and serves on while kube-proxy learns that it is going.
_SERVER = "hostname >/tmp/index.html; sleep 2; exec httpd -f -h /tmp"


def reboot_command(lab):
    start = shlex.join(map(str, (SCRIPT, "stop", lab.folder)))
    return f'{start} "$ROOST_NODE" && {start.replace(" stop ", " start ")} "$ROOST_NODE"'


def ready_on(lab, app):
    pods = lab.api.items("Pod", labelSelector=f"app={app}")
    return sorted(
        p["spec"]["nodeName"] if condition(p, "Ready").get("status") == "True" else "" for p in pods
    )


def server(app, replicas, **spec):
    made = deployment(app, replicas, "10m", terminationGracePeriodSeconds=8, **spec)
    made["spec"]["template"]["spec"]["containers"][0] |= {
        "image": IMAGE,
        "command": ["sh", "-c", _SERVER],
        "readinessProbe": {"tcpSocket": {"port": 80}, "periodSeconds": 1, "timeoutSeconds": 10},
    }
    return made


@contextmanager
def called(lab, made, node):
    """Gives a list, which at the end has each answer to a client on that node."""
    app, answers = made["metadata"]["name"], []
    spec = {"selector": {"app": app}, "ports": [{"port": 80}]}
    service = lab.api.create(thing("Service", app, spec=spec))
    wanted = made["spec"]["replicas"]
    wait_for(
        lambda: len(list(filter(None, ready_on(lab, app)))) == wanted, "ready pods", timeout=180
    )
    with lab.start_on(node, sys.executable, "-c", _CLIENT, service["spec"]["clusterIP"]) as client:
        try:
            assert client.stdout.readline() == "up\n"
            yield answers
        finally:
            client.stdin.close()
            answers += client.stdout.read().splitlines()
    for each in (made, service):
        lab.api.delete(each)


@contextmanager
def serving(lab, node):
    """Gives a counter, which at the end has the requests that were `ok` and that `failed`."""
    counts = Counter()
    made = [
        lab.api.create(
            server(
                app, n, schedulerName="default-scheduler", **(near("db") if app == "app" else {})
            )
        )
        for app, n in DEPLOYMENTS.items()
    ]
    with ExitStack() as clients:
        answers = [clients.enter_context(called(lab, each, node)) for each in made]
        yield counts
    for app, each in zip(DEPLOYMENTS, answers, strict=True):
        counts.update("ok" if text.startswith(app) else f"failed {app}: {text}" for text in each)
