"""Services on a Swarm under steady requests, and a way to reboot its nodes."""

import shlex
from collections import Counter
from contextlib import contextmanager

from tests.backends.swarm.stacks import deploy, service
from tests.labs import wait_for
from tests.labs.docker import IMAGE, SCRIPT

SERVICES = {"lone": 1, "web": 3, "db": 1, "app": 1}
# It is slow to start, and serves on while the other nodes learn that it is going.
_SERVER = "hostname >/tmp/index.html; sleep 1; exec httpd -f -h /tmp"
_CHECK = {"test": ["CMD", "wget", "-qO-", "127.0.0.1"], "interval": "1s", "start_period": "5m"}
_CLIENT = """
while sleep 0.1; do
  for each in "$@"; do
    timeout 5 wget -qO /dev/null "$each" && echo ok "$each" || echo failed "$each"
  done
done 2>/dev/null
"""


def reboot_command(lab):
    start = shlex.join(map(str, (SCRIPT, "stop", lab.socket_path().parents[1])))
    return f'{start} "$ROOST_NODE" && {start.replace(" stop ", " start ")} "$ROOST_NODE"'


@contextmanager
def serving(lab):
    """Gives a counter, which at the end has the requests that were `ok` and that `failed`.

    The lab's kernel has no IPVS, so the client finds the tasks by DNS.
    """
    extra = {"command": ["sh", "-c", _SERVER], "healthcheck": _CHECK, "stop_grace_period": "2s"}
    services = {
        name: service(
            replicas=replicas,
            constraints=["node.role == worker"],
            rules=[{"colocate": "db"}] if name == "app" else None,
            endpoint_mode="dnsrr",
            extra=extra,
        )
        for name, replicas in SERVICES.items()
    }
    deploy(lab, **services)
    lab.docker(
        *("service", "create", "--name=client", "--no-resolve-image", "--network=s_default"),
        *(
            "--endpoint-mode=dnsrr",
            "--constraint=node.role == manager",
            "-d",
            "--stop-grace-period=0s",
        ),
        *(IMAGE, "sh", "-c", _CLIENT, "sh", *SERVICES),
    )
    (client,) = wait_for(lambda: lab.docker("ps", "-q", "-f", "name=client").split())

    def lines():
        return lab.docker("logs", client).splitlines()

    wait_for(lambda: [each[:2] for each in lines()[-12:]] == ["ok"] * 12, "answers", timeout=120)
    before, answers = len(lines()), Counter()
    yield answers
    answers.update(each if each.startswith("failed") else "ok" for each in lines()[before:])
