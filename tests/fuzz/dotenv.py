"""`.env` files: lines are right, line ends don't matter, and any value can be written."""

from roost.formats.compose.dotenv import parse_dotenv
from roost.formats.compose.interpolation import Expansion
from roost.model import InputError
from tests.fuzz import text_of

SEEDS = [
    "# c\nexport A=1 # c\nB: x#y\nC='$A'\nD=\"$A\\n\\$A\nz\"\nS\nN\nE=\nF=${A}2",
    "A = 'it\\'s' B=\"\\\\\"\n\n  a.b[0]=${S:-x}\n",
    "A=x\nA=$A$A\nA=$A$A\n",
    "A='$S\n",
]
WORDS = ["export ", "\nA=", "$S", "${A:-", " #", '\\"', "\\$", "\r\n", "\ufeff"]
KNOWN = {"S": Expansion("hunter2")}


def read(text):
    """The assignments, or the line of the refusal."""
    try:
        found = parse_dotenv(text, ".env", KNOWN, {})
        return [(name, value.text, origin.line) for name, value, origin in found]
    except InputError as error:
        refusal = error
    assert "hunter2" in text or "hunter2" not in str(refusal)
    assert 1 <= refusal.origin.line <= text.count("\n") + 1
    return refusal.origin.line


def double_quoted(value):
    escapes = {"\\": "\\\\", '"': '\\"', "$": "\\$", "\r": "\\r"}
    return '"' + value.translate(str.maketrans(escapes)) + '"'


def check(data):
    text = text_of(data)
    found = read(text)
    if isinstance(found, list):
        lines = text.split("\n")
        assert all(name in lines[line - 1] for name, _, line in found)
    if "\r" not in text and not text.startswith("\ufeff"):
        assert read("\ufeff" + text.replace("\n", "\r\n")) == found
        assert read(text + "\n") == found
    last = ("B", "2", text.count("\n") + 2)
    assert read(f"A={double_quoted(text)}\nB=2") == [("A", text, 1), last]
    if not set(text) & set("'\\\r"):
        assert read(f"A='{text}'\nB=2") == [("A", text, 1), last]
