"""Scores a few candidates closely: BM25 over each entry and what was said around it."""

from collections.abc import Iterable, Mapping
from sqlite3 import Row

from harness.agent.terms import day_terms, fold, is_dense, stems, terms

K1, B = 1.2, 0.4
AROUND = {-2: 0.25, -1: 0.4, 1: 0.25, 2: 0.15}
"""What a neighbour's words count for. A reply is about what it answers, so earlier ones lead."""
SESSION = 0.25
"""The share of the score that comes from the rest of the session."""
MEANING = 0.3
"""The weight of likeness in meaning, beside that of the words."""
NAMED_SPEAKER = 1.5
ASKS = 0.85
"""A question repeats a query's words more often than it holds the answer."""


def damping(size: int, usual: float) -> float:
    """BM25's allowance for length."""
    return 1 - B + B * size / usual


def rank(
    rows: Iterable[Row], weights: Mapping[str, float], usual: float, alike: Mapping[int, float]
) -> dict[int, float]:
    """Each row's score by id. Holding every term once, at the `usual` size, scores about 1."""
    dense = [term for term in weights if is_dense(term)]
    places = {(row["session"] or row["id"], row["position"]): row for row in rows}
    counts = {place: _counts(row, weights, dense, usual) for place, row in places.items()}
    sessions: dict[object, set[str]] = {}
    for (session, _), found in counts.items():
        sessions.setdefault(session, set()).update(found)
    topical = {session: sum(weights[t] for t in found) for session, found in sessions.items()}
    names = {name: set(terms(name)) for name in {row["speaker"] for row in places.values()}}
    total, scores = sum(weights.values()) or 1, {}
    for (session, position), row in places.items():
        found = dict(counts[session, position])
        for step, share in AROUND.items():
            for term, count in counts.get((session, position + step), {}).items():
                found[term] = found.get(term, 0) + share * count
        name = names[row["speaker"]]
        for term in weights.keys() & {*day_terms(row["day"]), *name}:
            found[term] = found.get(term, 0) + 1
        if not found and row["id"] not in alike:
            continue
        score = sum(weights[term] * n * (K1 + 1) / (n + K1) for term, n in found.items())
        score = ((1 - SESSION) * score + SESSION * topical[session]) / total
        score += MEANING * alike.get(row["id"], 0)
        if name and 2 * len(weights.keys() & name) >= len(name):
            score *= NAMED_SPEAKER
        if row["text"].endswith(("?", "？")):
            score *= ASKS
        scores[row["id"]] = score
    return scores


def _counts(
    row: Row, weights: Mapping[str, float], dense: list[str], usual: float
) -> dict[str, float]:
    text, scale = fold(f"{row['text']} {row['extra']}"), 1 / damping(row["size"], usual)
    counts = {term: scale * text.count(term) for term in dense if term in text}
    if len(dense) < len(weights):
        words = stems(text)
        counts |= {term: scale * words.count(term) for term in weights.keys() & words}
    return counts
