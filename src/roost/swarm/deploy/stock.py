"""The real `docker stack deploy`, which sees to networks, secrets, configs and credentials."""

import asyncio
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from msgspec import Struct

from roost.swarm.deploy.stack import EMPTY_VARIABLE

# Advice on a flag that roost has taken over.
_NOISE = ("Since --detach=false was not specified", "In a future release, --detach=false")


class StockFailure(Exception):
    """`docker` is missing, or refused. The message has its own words."""


class Stock(Struct, frozen=True, kw_only=True):
    """The file goes through a pipe, since it holds the environment's values."""

    connection: Sequence[str]
    """The arguments that point `docker` at the Swarm."""
    environ: Mapping[str, str]
    prune: bool = False
    with_registry_auth: bool = False
    resolve_image: str = "always"

    async def refusal(self, file: bytes) -> str | None:
        """Why Docker won't take the file. Clients before version 23 can't say."""
        code, said = await self._run(["stack", "config", "--compose-file", "-"], file)
        is_known = not said.startswith(("unknown flag", "unknown command", "docker: unknown"))
        return said if code and is_known else None

    async def deploy(self, stack: str, file: bytes, say: Callable[[str], None]) -> None:
        arguments = ["stack", "deploy", "--compose-file", "-"]
        arguments += ["--resolve-image", self.resolve_image]
        arguments += ["--prune"] * self.prune + ["--with-registry-auth"] * self.with_registry_auth
        code, said = await self._run([*arguments, "--", stack], file, say)
        if code:
            raise StockFailure(f"`docker stack deploy` failed: {said or f'exit code {code}'}")
        if said:
            say(said)

    async def _run(
        self, arguments: Sequence[str], file: bytes, say: Callable[[str], None] | None = None
    ) -> tuple[int, str]:
        """The exit code and standard error. `say` gets each line of standard output."""
        program = shutil.which("docker", path=self.environ.get("PATH"))
        if program is None:
            raise StockFailure("the `docker` command is not on the PATH, and a deploy needs it")
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            program,
            *self.connection,
            *arguments,
            stdin=pipe,
            stdout=pipe if say else asyncio.subprocess.DEVNULL,
            stderr=pipe,
            env={**self.environ, EMPTY_VARIABLE: ""},
        )
        assert process.stdin is not None
        assert process.stderr is not None
        errors = asyncio.create_task(process.stderr.read())
        try:
            process.stdin.write(file)
            process.stdin.close()
            if say and process.stdout:
                async for line in process.stdout:
                    say(line.decode(errors="replace").rstrip())
            lines = (await errors).decode(errors="replace").splitlines()
            said = " ".join(line for line in lines if line and not line.startswith(_NOISE))
            return await process.wait(), said
        finally:
            errors.cancel()
            # It must have stopped writing before anything is undone.
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    process.kill()
                await process.wait()
