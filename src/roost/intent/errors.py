"""What happens when a dialect can't say exactly what was meant."""


class CannotExpress(ValueError):
    """The target has no way to say a rule. The message names the rule, with its file and line."""


class Approximated(UserWarning):
    """The target says a rule only roughly. The message names the rule, and the difference."""
