"""Deploys with roost's rules: `load_stack` or a `Submission`, a `Proposal`, then a `Deployment`."""

from roost.backends.swarm.deploy.deployment import Deployment as Deployment
from roost.backends.swarm.deploy.docker_cli import (
    DockerCli as DockerCli,
    DockerCliFailure as DockerCliFailure,
)
from roost.backends.swarm.deploy.proposal import Proposal as Proposal
from roost.backends.swarm.deploy.session import Session as Session
from roost.backends.swarm.deploy.stack import Stack as Stack, load_stack as load_stack
from roost.backends.swarm.deploy.submission import Submission as Submission
