"""The real `docker stack deploy`, which sees to networks, secrets, configs and credentials."""

import asyncio
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import IO

from msgspec import Struct

from roost.backends.swarm.deploy.specs import Extras
from roost.backends.swarm.deploy.stack import EMPTY_VARIABLE, Stack
from roost.clients.docker import DockerClient
from roost.clients.docker.errors import is_leaderless
from roost.formats.credentials import masked

# Advice on a flag that roost has taken over.
_NOISE = ("Since --detach=false was not specified", "In a future release, --detach=false")
_ATTEMPTS = 4
_SECONDS_TO_FINISH = 20


class DockerCliFailure(Exception):
    """`docker` is missing, or refused. The message has its own words."""


class DockerCli(Struct, frozen=True, kw_only=True):
    """The file goes through a pipe, since it holds the environment's values."""

    connection: Sequence[str]
    """The arguments that point `docker` at the Swarm."""
    environ: Mapping[str, str]
    prune: bool = False
    with_registry_auth: bool = False
    resolve_image: str = "always"
    inherits: tuple[int, ...] = ()
    """Descriptors that `docker` keeps open while it runs."""

    async def refusal(self, file: bytes) -> str | None:
        """Why Docker won't take the file. Clients before version 23 can't say."""
        code, said = await self._run(["stack", "config", "--compose-file", "-"], file)
        is_known = not said.startswith(("unknown flag", "unknown command", "docker: unknown"))
        return said if code and is_known else None

    async def deploy(
        self,
        client: DockerClient,
        stack: Stack,
        extras: Mapping[str, Extras],
        say: Callable[[str], None],
    ) -> None:
        """After an election it goes on with the rest: a second write would upset a rollout."""
        before, written = await _specs(client, stack), set[str]()
        for attempts_left in reversed(range(_ATTEMPTS)):
            arguments = ["stack", "deploy", "--compose-file", "-"]
            arguments += ["--resolve-image", self.resolve_image]
            # Docker prunes before it writes any service.
            arguments += ["--prune"] * (self.prune and not written)
            arguments += ["--with-registry-auth"] * self.with_registry_auth
            file = stack.render(extras, without=written)
            code, said = await self._run([*arguments, "--", stack.name], file, say)
            if not code:
                return say(said) if said else None
            if not attempts_left or not (is_leaderless(said) or "update out of sequence" in said):
                raise DockerCliFailure(
                    f"`docker stack deploy` failed: {said or f'exit code {code}'}"
                )
            say(f"The Swarm was interrupted, and the deploy goes on: {said}")
            specs = await _specs(client, stack)
            written = {name for name in specs if specs[name] != before.get(name)}
            if written == set(stack.services):
                return None
        return None

    async def _run(
        self, arguments: Sequence[str], file: bytes, say: Callable[[str], None] | None = None
    ) -> tuple[int, str]:
        """The exit code and standard error. `say` gets each line of standard output.

        Once begun, it should get to every service. So it ignores a hangup, and writes to files,
        where a pipe would end it along with roost.
        """
        program = shutil.which("docker", path=self.environ.get("PATH"))
        if program is None:
            raise DockerCliFailure("the `docker` command is not on the PATH, and a deploy needs it")
        with tempfile.TemporaryFile("a+b") as output, tempfile.TemporaryFile("a+b") as errors:
            process = await asyncio.create_subprocess_exec(
                *("/bin/sh", "-c", 'trap "" HUP; exec "$@"', "docker", program),
                *self.connection,
                *arguments,
                stdin=asyncio.subprocess.PIPE,
                stdout=output if say else asyncio.subprocess.DEVNULL,
                stderr=errors,
                env={**self.environ, EMPTY_VARIABLE: ""},
                pass_fds=self.inherits,
            )
            assert process.stdin is not None
            try:
                process.stdin.write(file)
                process.stdin.close()
                told, ending = 0, asyncio.ensure_future(process.wait())
                while True:
                    has_ended = bool((await asyncio.wait([ending], timeout=0.05))[0])
                    lines = _text(output).split("\n")[:-1]
                    if say:
                        for line in lines[told:]:
                            say(line.rstrip())
                    told = len(lines)
                    if has_ended:
                        break
            finally:
                await _end(process)
            said = (line for line in _text(errors).splitlines() if not line.startswith(_NOISE))
            return ending.result(), masked(" ".join(filter(None, said)), self._variables(file))

    def _variables(self, file: bytes) -> Iterator[tuple[str, str]]:
        """The services' own, and those of the user that went into the file."""
        text = file.decode(errors="replace")
        for service in json.loads(text).get("services", {}).values():
            given = service.get("environment") if isinstance(service, dict) else None
            listed = given if isinstance(given, list) else ()
            pairs = (
                given.items()
                if isinstance(given, dict)
                else (str(e).partition("=")[::2] for e in listed)
            )
            yield from ((name, str(value).replace("$$", "$")) for name, value in pairs)
        for name, value in self.environ.items():
            if json.dumps(value, ensure_ascii=False)[1:-1].replace("$", "$$") in text:
                yield name, value


async def _specs(client: DockerClient, stack: Stack) -> dict[str, object]:
    specs = {each["Spec"]["Name"]: each["Spec"] for each in await client.get("/services") or ()}
    names = ((name, stack.docker_name(name)) for name in stack.services)
    return {name: specs[full] for name, full in names if full in specs}


async def _end(process: asyncio.subprocess.Process) -> None:
    """It must have stopped writing before anything is undone."""
    deadline = time.monotonic() + _SECONDS_TO_FINISH
    try:
        while process.returncode is None and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()


def _text(file: IO[bytes]) -> str:
    return os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0).decode(errors="replace")
