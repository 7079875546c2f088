"""`docker stack deploy`, with roost's rules: `load_stack`, a `Proposal`, then a `Deployment`."""

from roost.swarm.deploy.deployment import Deployment
from roost.swarm.deploy.proposal import Proposal
from roost.swarm.deploy.stack import Stack, load_stack
from roost.swarm.deploy.stock import Stock, StockFailure

__all__ = ["Deployment", "Proposal", "Stack", "Stock", "StockFailure", "load_stack"]
