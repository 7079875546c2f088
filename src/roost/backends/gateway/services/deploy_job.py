"""One client's create or update of a service, carried out as a deploy that outlasts the client."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping

from roost.backends.gateway.errors import ApiError, worded
from roost.backends.gateway.http.messages import Reply, json_reply
from roost.backends.swarm.deploy import Deployment, Proposal, Session, Submission
from roost.backends.swarm.deploy.specs import Declined, Extras
from roost.backends.swarm.deploy.warnings import data_notes, deploy_warnings
from roost.backends.swarm.errors import TROUBLES, LeaseLost, Outdated, Unsafe
from roost.backends.swarm.shared_state import SharedState
from roost.backends.swarm.view import View
from roost.formats.docker_json.overlays import Spec
from roost.inputs.assembly import unknown_topologies
from roost.model import Mode
from roost.model.wording import count_of
from roost.runtime import log
from roost.runtime.logs import why_failed

Send = Callable[[Spec], Awaitable[Reply]]

SECONDS_TO_BEGIN = 60
SECONDS_TO_PLACE = 30
SECONDS_TO_ROLL_OUT = 3600


class DeployJob:
    """Begins at once. `send` writes the spec with the client's credentials, and is then dropped."""

    def __init__(
        self, session: Session, submission: Submission, view: View, shared: SharedState, send: Send
    ) -> None:
        self.name: str = submission.spec["Name"]
        workload = submission.reading.workloads[0]
        has_count = workload.mode is Mode.REPLICATED and not workload.is_job
        self.replicas = workload.replicas if has_count else None
        self._submission, self._shared, self._session = submission, shared, session
        self._send: Send | None = send
        self._reply: Reply | None = None
        self._error: Exception | None = None
        self._warnings: list[str] = []
        self._is_sent = asyncio.Event()
        self._proposal = Proposal(submission, view, prune=False)
        self.deployment = Deployment(
            session, self._proposal, self._submit, say=lambda _: None, warn=self._warn
        )
        self.task = asyncio.create_task(self._run())

    async def written(self) -> bool:
        """Waits for the manager's answer to the spec, and says whether it took it."""
        if not await self._until(self._is_sent, SECONDS_TO_BEGIN):
            self.task.cancel()
            rival = self._session.lease.rival
            why = f"the {rival} is still at work on this Swarm" if rival else "the Swarm is slow"
            raise ApiError(503, f"roost gave up on {self.name} after {SECONDS_TO_BEGIN} s: {why}")
        return self._reply is not None and self._reply.status < 300

    async def answer(self) -> Reply:
        """Once the tasks have their nodes, or the rest must wait for a rollout."""
        is_placed = await self._until(self.deployment.is_rolling, SECONDS_TO_PLACE)
        if self._reply is None:
            if isinstance(self._error, LeaseLost | Outdated | Unsafe):
                raise ApiError(409, f"roost did not write {self.name}: {self._error}")
            raise self._error or ApiError(503, "the gateway is stopping")
        if self._reply.status >= 300:
            return self._reply
        if not is_placed:
            self._warnings.append(f"roost is still placing the tasks of {self.name}")
        answer = self._reply.json()
        warnings = dict.fromkeys([*(answer.get("Warnings") or ()), *self._warnings])
        return json_reply({**answer, "Warnings": list(warnings) or None}, self._reply.status)

    async def _until(self, event: asyncio.Event, seconds: float) -> bool:
        """Or until the job is over. False if time runs out first."""
        waiting = asyncio.create_task(event.wait())
        try:
            done, _ = await asyncio.wait(
                (waiting, self.task), timeout=seconds, return_when=asyncio.FIRST_COMPLETED
            )
        finally:
            waiting.cancel()
        return bool(done)

    async def _run(self) -> None:
        try:
            for failure in await self.deployment.run(
                self._note_plan, detach=True, timeout=SECONDS_TO_ROLL_OUT
            ):
                self._warn(failure)
        except Declined:
            pass
        except Exception as error:
            self._error = error
            if self._reply is not None:
                why = why_failed(error, (*TROUBLES, ApiError))
                self._warn(f"roost could not see {self.name} through: {why}")
        finally:
            self._send = None

    def _note_plan(self, proposal: Proposal) -> None:
        self._proposal = proposal

    async def _submit(self, extras: Mapping[str, Extras]) -> None:
        send, self._send = self._send, None
        assert send is not None
        remarks = list(self._remarks())
        self._reply = await send(self._submission.render(extras))
        self._is_sent.set()
        if self._reply.status >= 300:
            raise Declined
        nodes = self._proposal.outcomes[self._submission.short_name].nodes
        log("service", name=self.name, plan=",".join(f"{n}:{count}" for n, count in nodes.items()))
        for remark in remarks:
            self._warn(remark)

    def _remarks(self) -> Iterator[str]:
        proposal, reading = self._proposal, self._submission.reading
        outcome = proposal.outcomes[self._submission.short_name]
        if outcome.unplaced:
            yield (
                f"{count_of(outcome.unplaced, 'replica')} of {self.name} will be pending until "
                f"the hard rules can be met: {'; '.join(map(worded, outcome.conflict))}"
            ).removesuffix(": ")
        yield from map(worded, reading.warnings)
        yield from map(worded, unknown_topologies(reading.workloads, proposal.problem.nodes))
        yield from data_notes(proposal)
        yield from map(worded, deploy_warnings(proposal, self._shared))

    def _warn(self, text: str) -> None:
        # `docker stack deploy` shows no warning about a service that it creates.
        log("warning", service=self.name, why=text)
        self._warnings.append(text)
