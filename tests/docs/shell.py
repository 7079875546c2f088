"""Types a page's commands into bash, in a scratch folder with the files that the docs name."""

import doctest
import json
import os
import re
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tests.docs.finding import ROOT, Step
from tests.docs.stand_ins import EVENTS, IMAGES, NAMES, PRESUMED, look_up
from tests.labs import wait_for
from tests.labs.docker import IMAGE, Spawned
from tests.labs.gateway import IDLE

_SERVER = re.compile(r"roost (controller|gateway|scheduler)\b")
# A reader would run these again until the cluster has caught up.
_ONLY_LOOKS = re.compile(r"(roost (status|explain)|kubectl get|docker (service )?ps|grep) ?")
_BASH = ("bash", "-e", "-o", "pipefail", "-c")


def agrees(shown, printed):
    """`...` on a line of its own may stand for no line at all."""
    shown, printed = (re.sub(r"(?m) +$", "", text).strip("\n") for text in (shown, printed))
    # doctest would take a full stop before `...` for the start of it.
    shown, printed = (re.sub(r"(?m)(?<!\.)\.$", ";", text) for text in (shown, printed))
    shown = re.sub(r"\n*^\.\.\.$\n*", "...", shown, flags=re.M)
    return doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS)


def add_images(lab):
    lab.docker("create", "--name=seed", IMAGE, *IDLE)
    lab.docker("commit", "seed", IMAGES[0])
    lab.docker("rm", "seed")
    for name in IMAGES[1:]:
        lab.docker("tag", IMAGES[0], name)
    archive = lab.folder / "images.tar"
    lab.docker("save", "-o", archive, *IMAGES)
    for node in lab.names[1:]:
        lab.docker("load", "-i", archive, node=node)


class Shell:
    """`lab` is a Docker lab. `environ` is how a Kubernetes lab is found."""

    def __init__(self, folder, lab=None, environ=None):
        self.folder, self.lab, self._is_live = folder, lab, bool(lab or environ)
        shutil.copytree(Path(__file__).with_name("files"), folder, dirs_exist_ok=True)
        for shared in ("examples", "deploy"):
            shutil.copytree(ROOT / shared, folder / shared)
        self.environ = {**os.environ, **(lab.environ() if lab else {}), **(environ or {})}
        self.environ |= {"COLUMNS": "80", "HOME": str(folder), "XDG_STATE_HOME": str(folder)}
        self.environ["DOCKER_CONFIG"] = str(folder / ".docker")
        self.environ["PATH"] = f"{Path(sys.executable).parent}:{self.environ['PATH']}"
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._places = {"free_port": probe.getsockname()[1]}
        if lab:
            self._places |= {name: lab.url(name) for name in lab.names}
            self._places["gateway"] = f"unix://{lab.folder}/gateway.sock"
        self._exports, self._server = "", None

    def follow(self, steps):
        try:
            for step in steps:
                self._take(step)
            self._stop_server()
        finally:
            if self._server:
                self._server.end()
                print(self._server.output())

    def _take(self, step):
        print("$", step.text)
        if presumed := look_up(PRESUMED, step.text):
            self._take(Step("command", presumed))
        if step.kind == "file":
            path = self.folder / step.text.split()[1]
            path.parent.mkdir(exist_ok=True)
            path.write_text(self._for_the_lab(step.text))
        elif event := look_up(EVENTS, step.text):
            event(self.lab)
        elif step.text.startswith("kill %1"):
            assert self._server, "Nothing runs in the background."
            self._stop_server()
        elif step.text.startswith(("export ", "cd ")):
            self._exports += self._for_the_lab(step.text) + "\n"
        elif _SERVER.match(step.text):
            self._start_server(step)
        else:
            self._run(step)

    def _for_the_lab(self, text):
        for name, stand_in in NAMES.items():
            if re.search(name, text):
                text = re.sub(name, stand_in.format(**self._places), text)
        addresses = set(re.findall(r"(?:ssh|tcp|unix|https?|postgresql)://[^\s\"'}]+", text))
        strangers = addresses - set(self._places.values())
        assert not strangers, f"These have no stand-in: {strangers}"
        assert not re.search(r"\b(sudo|ssh|unset) ", text), f"This could leave the lab: {text}"
        return text

    def _bash(self, line):
        return subprocess.run(
            [*_BASH, self._exports + self._for_the_lab(line)],
            cwd=self.folder,
            env=self.environ,
            input="y\n",
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=300,
        )

    def _run(self, step):
        said = re.search(r"# exits (\d+)", step.text)
        code, done = int(said[1]) if said else 0, None

        def is_as_shown():
            nonlocal done
            done = self._bash(step.text)
            return done.returncode == code and agrees(shown, done.stdout)

        shown = "..." if step.shown is None else step.shown
        is_patient = self._is_live and _ONLY_LOOKS.match(step.text)
        with suppress(TimeoutError):
            wait_for(is_as_shown, timeout=120 if is_patient else 0)
        print(done.stdout)
        assert done.returncode == code, f"{step.text}\n{done.stdout}"
        assert agrees(shown, done.stdout), f"{step.text}\n{done.stdout}\nis shown as\n{shown}"

    def _start_server(self, step):
        self._stop_server()
        line = re.sub(r"\s*&?\s*(#.*)?$", "", self._for_the_lab(step.text))
        self._server = server = Spawned(
            [*_BASH, f"{self._exports}exec {line}"],
            self.folder / "server.log",
            cwd=self.folder,
            env=self.environ,
        )

        def is_ready():
            assert server.poll() is None, server.output()
            if step.text.startswith("roost controller"):
                return json.loads(self._bash("roost status -o json").stdout)["controller"]
            return "event=ready" in server.output()

        wait_for(is_ready, step.text, timeout=60)
        assert "event=engine-down" not in server.output(), server.output()
        assert agrees(step.shown or "...", server.output()), server.output()

    def _stop_server(self):
        if self._server:
            self._server.terminate()
            assert self._server.wait(60) == 0, self._server.output()
            self._server = None
