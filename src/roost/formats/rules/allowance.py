"""How much one service may say in rules, so that no request keeps a server busy for long."""

from roost.model import InputError, Origin
from roost.model.patterns import PatternPastLimit, compile_regex

MAX_RULES = 1000
MAX_CHARACTERS = 100_000
MAX_REGEXES = 100


class RuleAllowance:
    """Once it is spent, each later rule is refused too, before any work is done on it."""

    def __init__(self) -> None:
        self._rules = 0
        self._characters = 0
        self._regexes: set[str] = set()

    def spend(self, text: str, origin: Origin) -> None:
        self._rules += 1
        self._characters += len(text)
        if self._rules > MAX_RULES:
            raise InputError(origin, f"a service may have at most {MAX_RULES:,} rules")
        if self._characters > MAX_CHARACTERS:
            raise InputError(
                origin, f"a service's rules may have at most {MAX_CHARACTERS:,} characters in all"
            )

    def fault_in_regex(self, pattern: str, origin: Origin) -> str | None:
        """Why it is not valid, if it isn't. One that is past a limit raises `InputError`."""
        if pattern not in self._regexes and len(self._regexes) == MAX_REGEXES:
            raise InputError(origin, f"a service may have at most {MAX_REGEXES} different regexes")
        self._regexes.add(pattern)
        try:
            compile_regex(pattern)
        except PatternPastLimit as error:
            raise InputError(origin, f"the regex can't be used: {error}") from None
        except ValueError as error:
            return str(error)
        return None
