"""Turns the YAML parser's complaints into messages that say what to change."""

import re

import yaml

from roost.model import InputError, Origin

TEMPLATE_HINT = (
    "This looks like a Helm or Jinja template. Render it first, as in "
    "`helm template CHART | roost plan -f - ...`; if `{{` is meant literally, quote the value."
)
NO_BREAK_SPACE_HINT = "This line has a no-break space (U+00A0). Replace it with a plain space."
_TEMPLATE = re.compile(r"(^|[:-]\s)\s*\{[{%]")
_CONFLICT_MARK = re.compile(r"(<{7}|={7}|>{7})( |$)")
_HINTS = (
    ("mapping values are not allowed", "Check the indentation, and quote a value that has `: `."),
    ("could not find expected ':'", "A key needs a colon and a space after it."),
    ("while parsing a block", "Check that the indentation lines up and that quotes are paired."),
    ("while scanning a quoted scalar", "Close the quote, or use single quotes around `\\`."),
    ("while parsing a quoted scalar", "Use single quotes around a value that has `\\`."),
    ("while parsing a flow", "Look for a missing comma or closing bracket."),
    ("cannot start any token", "Quote a value that starts with `@`, `%` or a backtick."),
    ("while scanning an alias", "Quote a value that starts with `*`."),
)


def syntax_error(error: yaml.YAMLError | UnicodeError, text: str, file: str) -> InputError:
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        found = yaml.reader.Reader.NON_PRINTABLE.search(text)
        line = text.count("\n", 0, found.start() if found else 0) + 1
        what = _described(found[0]) if found else "a bad character"
        return InputError(Origin("", file, line), f"This is not valid YAML: it has {what}.")

    lines = text.removesuffix("\n").split("\n")
    found_at = min(error.problem_mark.line, len(lines) - 1)
    began_at = min(error.context_mark.line, found_at) if error.context_mark else found_at
    complaint = " ".join(filter(None, (error.problem, error.context)))
    # An open quote or a missing colon is only noticed on some later line.
    noticed_late = any(words in complaint for words in ("simple key", "end of stream", "a flow"))
    index = began_at if noticed_late else found_at
    hint = next((hint for words, hint in _HINTS if words in complaint), "")
    for near in (index, found_at, max(found_at - 1, 0)):
        if cause := _visible_cause(lines[near]):
            return InputError(Origin("", file, near + 1), f"This is not valid YAML. {cause}")
    return InputError(
        Origin("", file, index + 1), f"This is not valid YAML: {complaint}. {hint}".rstrip()
    )


def _described(character: str) -> str:
    if "\ud800" <= character <= "\udfff":  # As Python reads such a byte in a variable.
        return "a byte that is not UTF-8"
    return f"the control character U+{ord(character):04X}"


def _visible_cause(line: str) -> str | None:
    if line.lstrip(" -").startswith("\t"):
        return "Indent with spaces, not tabs."
    if "\xa0" in line:
        return NO_BREAK_SPACE_HINT
    if "\ufeff" in line:
        return (
            "This line has a byte order mark (U+FEFF), as after `cat`. Give each file its own -f."
        )
    if line.startswith("```"):
        return "Remove the Markdown fence around the YAML."
    if _TEMPLATE.search(line[:500]):
        return TEMPLATE_HINT
    if _CONFLICT_MARK.match(line):
        return "This line is left over from a merge conflict."
    return None
