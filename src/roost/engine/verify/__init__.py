"""A plain checker that replays a plan before it is shown or acted on.

It imports nothing but `roost.model`, so that a mistake in the planner can't be repeated here.
"""

from roost.engine.verify.moves import move_together, verify_rebalancing
from roost.engine.verify.plans import verify
from roost.engine.verify.replay import Replay, VerificationError

__all__ = ["Replay", "VerificationError", "move_together", "verify", "verify_rebalancing"]
