"""The JSON kernels, with Python's own parser as the second opinion."""

import json
import random

import pyarrow as pa
import pytest

from cdc_assets.kafka.formats.documents import Documents
from cdc_assets.kafka.limits import MAX_DEPTH

CHARACTERS = [
    '"',
    "\\",
    "/",
    "\n",
    "\0",
    "\x1f",
    " ",
    "#",
    "]",
    "a",
    "é",
    "¢",
    "ܠ",
    "一",
    "😀",
    "x" * 9,
]
NUMBERS = [0, -1, 2**70, 0.5, -1e-9, 1e300, float("inf"), float("-inf"), True, False, None]
PIECES = [*'"\\{}[],:0-.eE+ \t\n\x0c', "", "\\u", "\\ud83d", "\\ude00", "\\u00", "nul", "NaN"]


def text(rng):
    return "".join(rng.choices(CHARACTERS, k=rng.randrange(6)))


def value(rng, depth):
    kind = rng.randrange(4 if depth else 2)
    if kind < 2:
        return rng.choice(NUMBERS) if kind else text(rng)
    items = [value(rng, depth - 1) for _ in range(rng.randrange(3))]
    return items if kind == 2 else {text(rng): each for each in items}


def document(rng, last):
    names = rng.sample(["a", "b", 'é"'], rng.randrange(4)) if rng.random() < 0.5 else list(last)
    row = {name: last.get(name) if rng.random() < 0.5 else value(rng, 3) for name in names}
    written = json.dumps(row, ensure_ascii=rng.random() < 0.5, indent=rng.choice([None, None, 1]))
    at = rng.randrange(len(written) + 1)
    if rng.random() < 0.5:
        written = written[:at] + rng.choice(PIECES) + written[at + rng.choice([0, 1, 999]) :]
    return row, written


def parsed(written):
    """Numbers keep their digits."""

    def pairs(members):
        json.dumps(members, ensure_ascii=False).encode()
        return dict(reversed(members))

    try:
        numbers = dict.fromkeys(("parse_int", "parse_float", "parse_constant"), lambda n: (n,))
        return json.loads(written, object_pairs_hook=pairs, **numbers)
    except ValueError:
        return None


@pytest.mark.parametrize("seed", range(5))
def test_damaged_and_sound_documents_read_as_python_reads_them(seed):
    rng, row, texts = random.Random(seed), {}, []
    for _ in range(4000):
        row, written = document(rng, row)
        texts.append(written)
    documents, expected = Documents(pa.array(texts)[1:]), list(map(parsed, texts[1:]))
    assert documents.objects.tolist() == [isinstance(each, dict) for each in expected]
    found = documents.fields({"a": "text", "b": "shared", 'é"': "json"})
    for row, a, b, c in zip(expected, *(each.to_pylist() for each in found.values()), strict=True):
        row = row if isinstance(row, dict) else {}
        a = a if isinstance(row.get("a"), str) else parsed(a or "null")
        assert [a, parsed(b or "null"), parsed(c or "null")] == list(map(row.get, found))


def test_nested_values_keep_their_digits_and_lose_their_spaces():
    sent = '{"a": {"n": 0.12345678901234567890, "s": [ "\\u4e00 \\" \\n" ]}, "A": 1}'
    cells, refused = Documents(pa.array([sent, "[1]", None])).cells()
    assert cells["a"].text[0].as_py() == '{"n":0.12345678901234567890,"s":["一 \\" \\n"]}'
    assert refused.tolist() == [True, True, False]


def test_nesting_is_counted_to_the_level():
    nested = ["[" * depth + "]" * depth for depth in (MAX_DEPTH, MAX_DEPTH + 1)]
    documents = Documents(pa.array(nested))
    assert documents.arrays.tolist() == [True, False]
    assert documents.too_deep.tolist() == [False, True]
