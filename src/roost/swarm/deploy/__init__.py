"""Deploys with roost's rules: `load_stack` or a `Submission`, a `Proposal`, then a `Deployment`."""

from roost.swarm.deploy.deployment import Deployment
from roost.swarm.deploy.proposal import Proposal
from roost.swarm.deploy.session import Session
from roost.swarm.deploy.stack import Stack, load_stack
from roost.swarm.deploy.stock import Stock, StockFailure
from roost.swarm.deploy.submission import Submission

__all__ = [
    "Deployment",
    "Proposal",
    "Session",
    "Stack",
    "Stock",
    "StockFailure",
    "Submission",
    "load_stack",
]
