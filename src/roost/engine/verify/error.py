"""What the verifier raises."""


class VerificationError(Exception):
    """A plan breaks a rule or misreports its result. The fault is the planner's, not the user's."""
