import random
import re
from contextlib import suppress

import pytest

from roost.model import patterns
from roost.model.patterns import MAX_MATCHED_LENGTH, PatternPastLimit, compile_regex


@pytest.fixture(autouse=True, params=["re2", "no extra"])
def has_re2(request, monkeypatch):
    if request.param == "re2":
        pytest.importorskip("re2")
    monkeypatch.setattr(patterns, "has_re2", lambda: request.param == "re2")
    compile_regex.cache_clear()
    yield request.param == "re2"
    compile_regex.cache_clear()


def matches(pattern, text):
    return compile_regex(pattern)(text)


def random_pattern(chance, depth=0):
    def part():
        if chance.random() < 0.15:
            return chance.choice(["^", "$", r"\b"])
        if depth < 2 and chance.random() < 0.35:
            atom = f"({chance.choice(['', '?:', '?i:'])}{random_pattern(chance, depth + 1)})"
        else:
            atom = chance.choice(["a", "a", "b", "B", ".", "[ab]", "[^a]", r"\W", "-"])
        return atom + chance.choice(["", "", "", "*", "+", "?", "*?", "{2}", "{0,2}"])

    choices = range(chance.choice([1, 1, 2]))
    return "|".join("".join(part() for _ in range(chance.randint(0, 3))) for _ in choices)


def test_matches_are_those_of_a_backtracking_matcher():
    chance, outcomes = random.Random(1), []
    for _ in range(600):
        pattern = chance.choice(["%s", "^(%s)$", "^(%s)$"]) % random_pattern(chance)
        for length in range(7):
            text = "".join(chance.choices("aab-", k=length))
            try:
                outcomes.append(matches(pattern, text))
            except PatternPastLimit:
                break
            assert outcomes[-1] == bool(re.search(pattern, text)), (pattern, text)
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
def test_the_meaning_is_the_same_in_every_install(pattern, text, expected, recwarn):
    assert matches(pattern, text) == expected
    assert not recwarn


@pytest.mark.parametrize(
    "pattern",
    ["(a+)+b", "(a|a)*b", "((((a*)*)*)*)*b", "a?" * 200 + "a" * 200 + "b", ".*a" * 300 + "b"],
    ids=lambda pattern: pattern[:20],
)
def test_a_pattern_on_which_backtracking_would_never_end(pattern):
    assert not matches(pattern, "a" * MAX_MATCHED_LENGTH)
    assert matches(pattern, "a" * (MAX_MATCHED_LENGTH - 1) + "b")


def test_a_longer_text_has_no_match():
    assert not matches("a", "a" * (MAX_MATCHED_LENGTH + 1))


@pytest.mark.parametrize(
    "pattern",
    ["(a{1000}){1000}", "(){999999}", "a" * 1001, ".{1000}" * 100],
    ids=lambda pattern: pattern[:20],
)
def test_a_costly_pattern_is_refused(pattern):
    with pytest.raises(PatternPastLimit, match=r"than [0-9,]+ "):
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
def test_the_extra_lifts_a_limit_and_the_refusal_says_so(has_re2, pattern, text):
    if has_re2:
        assert matches(pattern, text)
    else:
        with pytest.raises(PatternPastLimit, match="pip install google-re2"):
            compile_regex(pattern)


@pytest.mark.parametrize("pattern", ["(", "a**", r"(a)\1", "(?=a)", "(?<!a){0}", "(?>a)", "a*+"])
def test_a_bad_pattern_is_not_blamed_on_a_limit(pattern):
    with pytest.raises(ValueError, match=r"\w") as refusal:
        compile_regex(pattern)
    assert not isinstance(refusal.value, PatternPastLimit)


def test_case_beside_an_escape_is_ignored_or_refused():
    with suppress(PatternPastLimit):
        assert matches(r"(?i)^[\wü]+$", "KÜCHE")
