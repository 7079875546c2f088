import random
import re
from contextlib import suppress

import pytest

from roost.model import patterns
from roost.model.patterns import PatternPastLimit, compile_regex


@pytest.fixture(autouse=True, params=["re2", "a board"])
def has_re2(request, monkeypatch):
    if request.param == "re2":
        pytest.importorskip("re2")
    monkeypatch.setattr(patterns, "has_re2", lambda: request.param == "re2")
    compile_regex.cache_clear()
    yield request.param == "re2"
    compile_regex.cache_clear()


def matches(pattern, text):
    return compile_regex(pattern)(text)


def test_globs_match_as_a_backtracking_matcher_does():
    chance, outcomes = random.Random(1), []
    for _ in range(1000):
        body = "".join(
            chance.choices(["a", "b", "-", ".", ".*", r"\.", r"\*"], k=chance.randint(0, 5))
        )
        pattern = chance.choice(["%s", "^%s", "%s$", "^%s$"]) % body
        for length in range(7):
            text = "".join(chance.choices("aab-.*\n", k=length))
            outcomes.append(matches(pattern, text))
            assert outcomes[-1] == bool(re.search(pattern.replace("$", r"\Z"), text)), (
                pattern,
                text,
            )
    assert min(outcomes.count(True), outcomes.count(False)) > 1000


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        ("^a$", "a\n", False),
        ("(?m)^b$", "a\nb\nc", True),
        ("a.b", "a\nb", False),
        ("(?s)a.b", "a\nb", True),
        ("(?i)^é.$", "Éü", True),
        (r"\w|\d", "é\u0661", False),
        (r"^a\B.\b", "ab-", True),
        ("^[[a]+$", "[a", True),
        ("^a.\udcff$", "a\udc80\udcff", True),
    ],
    ids=ascii,
)
def test_the_meaning_is_re2s_wherever_it_is_read(has_re2, pattern, text, expected, recwarn):
    with suppress(*() if has_re2 else [PatternPastLimit]):
        assert matches(pattern, text) == expected
    assert not recwarn


@pytest.mark.parametrize(
    "pattern",
    ["(a+)+b", "(a|a)*b", "((((a*)*)*)*)*b", "a?" * 200 + "a" * 200 + "b", ".*a" * 300 + "b"],
    ids=lambda pattern: pattern[:20],
)
def test_a_pattern_on_which_backtracking_would_never_end(has_re2, pattern):
    pattern = pattern if has_re2 else "^" + ".*a" * len(pattern[:300]) + "b"
    assert not matches(pattern, "a" * 5000)
    assert matches(pattern, "a" * 5000 + "b")


def test_a_long_text_is_matched_like_any_other():
    assert matches("pci.*x", "a" * 100_000 + "pci x")


@pytest.mark.parametrize(
    "pattern",
    ["(a{1000}){1000}", "(){999999}", "a" * 1001, ".{1000}" * 100],
    ids=lambda pattern: pattern[:20],
)
def test_a_costly_pattern_is_refused(pattern):
    with pytest.raises(PatternPastLimit, match=r"than [0-9,]+ |without RE2"):
        compile_regex(pattern)


@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        ("a{600}b{401}", "a" * 600 + "b" * 401),
        ("^(a{60})+$", "a" * 120),
        ("(" * 40 + "a" + ")" * 40, "a"),
        ("".join(f"[{chr(n)}-\uffff]" for n in range(97, 107)), "z" * 10),
        ("^[[:alpha:]]$", "a"),
        (r"\pL", "é"),
        ("^(?i)a", "A"),
        ("^a{,2}$", "a{,2}"),
    ],
    ids=lambda value: ascii(value[:12]),
)
def test_a_regex_needs_re2_and_the_refusal_says_how_to_get_it(has_re2, pattern, text):
    if has_re2:
        assert matches(pattern, text)
    else:
        with pytest.raises(PatternPastLimit, match="pip install google-re2"):
            compile_regex(pattern)


@pytest.mark.parametrize("pattern", ["(", "a**", r"(a)\1", "(?=a)", "(?<!a){0}", "(?>a)", "a*+"])
def test_a_bad_pattern_is_not_blamed_on_a_limit(has_re2, pattern):
    with pytest.raises(ValueError, match=r"\w") as refusal:
        compile_regex(pattern)
    assert isinstance(refusal.value, PatternPastLimit) != has_re2
