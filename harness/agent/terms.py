"""Turns English, Chinese and mixed text into the terms that an index holds and a query asks for."""

import re
import threading
import unicodedata
from collections.abc import Iterator
from operator import add
from string import ascii_lowercase

import Stemmer

# Scripts written without spaces: kana, Han, Hangul and Thai.
_DENSE = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U000323af\u0e01-\u0e4e"
_RUN = re.compile(f"[{_DENSE}]+")
_WORD = re.compile(rf"[^\W_{_DENSE}]{{1,40}}")
_NEGATED = re.compile(r"\b[a-z]{1,6}n['’]t\b")
_DIGIT = re.compile(r"\d")
_GLUED = re.compile(r"(?<![a-z\d])([a-z]*+)(\d++)([a-z]*+)(?![a-z\d])")
_GROUPED = re.compile(r"(?<!\d)\d{1,4}(?:[, -]\d{3,4}){1,4}(?!\d)")
_ACCENT = re.compile("[\u0300-\u036f]")

_STOP_WORDS = """a about after again all also am an and any are as at be because been before being
both but by can could d did do does doing down during each for from had has have having he her here
hers herself him himself his how i if in into is it its itself just ll m me might more most my
myself no nor not of off on once only or other our ours out over re s she should so some such t than
that the their theirs them themselves then there these they this those through to too until up us ve
very was we were what when where which while who whom whose why with would you your yours
yourself"""
_STOP_CHARACTERS = (
    "的了是在我你您他她它们吗呢吧啊呀么什哪这那和与就都也还很有个些过得着给把被怎不一"
)
_STOP = frozenset(_STOP_WORDS.split()) | frozenset(_STOP_CHARACTERS)

# A question asks "did I buy" where the answer said "bought", and no stemmer joins the two.
_FORMS = """become:became begin:began,begun break:broke,broken bring:brought build:built buy:bought
catch:caught child:children choose:chose,chosen come:came draw:drew,drawn drink:drank,drunk
drive:drove,driven eat:ate,eaten fall:fell,fallen feed:fed feel:felt fight:fought find:found
fly:flew,flown foot:feet forget:forgot,forgotten get:got,gotten give:gave,given go:went,gone,goes
grow:grew,grown hear:heard hold:held keep:kept know:knew,known lead:led learn:learnt lend:lent
lose:lost make:made man:men mean:meant meet:met pay:paid ride:rode,ridden run:ran say:said
see:saw,seen sell:sold send:sent shoot:shot sing:sang,sung sit:sat sleep:slept speak:spoke,spoken
spend:spent stand:stood steal:stole,stolen swim:swam take:took,taken teach:taught tell:told
think:thought throw:threw,thrown tooth:teeth understand:understood wake:woke wear:wore,worn win:won
woman:women write:wrote,written"""
_BASE = {
    form: base
    for base, forms in (group.split(":") for group in _FORMS.split())
    for form in forms.split(",")
}

_MONTHS = "january february march april may june july august september october november december"
_MONTH = {name[:n]: i for i, name in enumerate(_MONTHS.split(), 1) for n in (3, 4, 9)}
_NAMES = "|".join(_MONTH)
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_HAN_NUMBER = r"(?:\d\d?|[一二三四五六七八九十]{1,3})"
_DATES = [
    re.compile(pattern)
    for pattern in (
        r"(?<!\d)\d{4}[-/.](?P<month>\d\d?)(?:[-/.](?P<day>\d\d?))?(?!\d)",
        rf"(?P<month>{_HAN_NUMBER}) ?月(?: ?(?P<day>{_HAN_NUMBER}) ?[日号])?",
        rf"\b{_DAY} (?:of )?(?P<month>{_NAMES})\b",
        rf"\b(?P<month>{_NAMES})\.? {_DAY}\b",
        rf"\b(?!may (?:i|we|be|have|not)\b)(?P<month>{_NAMES})\b(?P<day>)",
    )
]


class _Local(threading.local):
    """A stemmer must not be shared between threads."""

    def __init__(self) -> None:
        self.stem = Stemmer.Stemmer("english", 2000).stemWords


_local = _Local()


def fold(text: str) -> str:
    """Without case, accents or full-width forms."""
    if text.isascii():
        return text.lower()
    bare = _ACCENT.sub("", unicodedata.normalize("NFKD", text))
    return unicodedata.normalize("NFC", bare).casefold()


def stems(folded: str) -> list[str]:
    """The stems of the spaced words that carry meaning."""
    if "n't" in folded or "n’t" in folded:  # Or "don't" would be Don, and "won't" a win.
        folded = _NEGATED.sub("", folded)
    if _DIGIT.search(folded):
        folded = " ".join((folded, *_other_spellings(folded)))
    words = [_BASE.get(word, word) for word in _WORD.findall(folded) if word not in _STOP]
    found: list[str] = _local.stem(words)
    return found


def _other_spellings(folded: str) -> Iterator[str]:
    """So that `iphone15` meets `iphone 15`, and `1,250` meets `1250`."""
    for before, number, after in _GLUED.findall(folded):
        if before or after not in ("", "st", "nd", "rd", "th"):
            yield from (before, number, after)
    for number in _GROUPED.findall(folded):
        yield re.sub(r"\D", "", number)


def respellings(term: str) -> list[str]:
    """The terms that lie one slip of the finger away."""
    near = []
    for at in range(1, len(term) + 1):  # People seldom miss the first letter.
        head, tail = term[:at], term[at:]
        near += [head + tail[1:], head + tail[1:2] + tail[:1] + tail[2:]]
        near += [head + letter + rest for letter in ascii_lowercase for rest in (tail, tail[1:])]
    return sorted({*near, *_local.stem(near)})


def terms(text: str) -> list[str]:
    """Stems, and each Chinese character and pair of characters, which needs no dictionary."""
    folded = fold(text)
    found = stems(folded)
    for run in _RUN.findall(folded):
        found += [character for character in run if character not in _STOP]
        found += map(add, run, run[1:])
    return found


def key_terms(text: str) -> list[str]:
    """The distinct terms, without pairs such as 什么 that only hold a sentence together."""
    distinct = dict.fromkeys(terms(text))
    return [term for term in distinct if not (is_dense(term) and _STOP.issuperset(term))]


def is_dense(term: str) -> bool:
    """Whether it comes from a script without spaces, and so may stand anywhere in a text."""
    return bool(_RUN.match(term))


def overlap(text: str, other: str) -> float:
    """The share of the terms of `text` that `other` has too."""
    wanted = set(key_terms(text))
    return len(wanted.intersection(terms(other))) / len(wanted) if wanted else 0


def day_terms(day: str) -> list[str]:
    """The terms for the year, month and day of `2027-01-31`. No word can look like them."""
    return [f"§{day[:4]}", f"§{day[5:7]}", f"§{day[5:7]}§{day[8:]}"]


def named_days(query: str) -> Iterator[str]:
    """The `day_terms` of the dates that are written in a query."""
    folded = fold(query)
    for year in re.findall(r"(?<!\d)(?:19|20)\d\d(?!\d)", folded):
        yield f"§{year}"
    for match in (match for pattern in _DATES for match in pattern.finditer(folded)):
        month = _MONTH.get(match["month"]) or _number(match["month"])
        yield f"§{month:02}"
        if match["day"]:
            yield f"§{month:02}§{_number(match['day']):02}"


def _number(text: str) -> int:
    if text.isdecimal():
        return int(text)
    tens, ten, ones = text.rpartition("十")
    digit = "一二三四五六七八九".find
    return (10 * (digit(tens) + 1) if ten else 0) + (digit(ones) + 1 if ones else 0)


def excerpt(text: str, query: str, length: int) -> str:
    """The stretch of a long text that best matches a query."""
    if len(text) <= length:
        return text
    wanted = key_terms(query[:length])
    starts = range(0, len(text) - length // 2, length // 2)
    start = max(starts, key=lambda at: sum(map(fold(text[at : at + length]).__contains__, wanted)))
    end = start + length
    return f"{'…' if start else ''}{text[start:end]}{'…' if end < len(text) else ''}"
