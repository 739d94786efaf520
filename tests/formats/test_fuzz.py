"""A quick, seeded round of fuzzing."""

import os
import random
import re

import pytest
from fuzzing import TARGETS

import opscope

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "250"))
ODD = [
    b"-1",
    b"0",
    b"9" * 30,
    b"9" * 5000,
    b"1e999",
    b"NaN",
    b"null",
    b"[]",
    b"{}",
    b'""',
    b'"\\ud800"',
    b"\xff" * 9,
]


def mutated(content, chance):
    """Most changes keep a text's syntax, or hardly any would get past the first check."""
    for _ in range(chance.choice([1, 1, 2, 3])):
        words = [found.span() for found in re.finditer(rb'"[^"\n]*"|\w+', content)] or [(0, 0)]
        numbers = [found.span() for found in re.finditer(rb"\d+", content)] or words
        at = chance.randrange(len(content) + 1)
        match chance.randrange(7):
            case 0 | 1:
                (start, end), new = (
                    (at, at + 1),
                    bytes([chance.choice([0, 1, 127, 255, chance.randrange(256)])]),
                )
            case 2:
                (start, end), new = (at, at + chance.choice([1, 8, 60, len(content)])), b""
            case 3:
                (start, end), new = chance.choice(words), content[slice(*chance.choice(words))]
            case 4:
                (start, end), new = chance.choice(numbers), content[slice(*chance.choice(numbers))]
            case _:
                (start, end), new = chance.choice(chance.choice([words, numbers])), chance.choice(ODD)
        content = content[:start] + new + content[end:]
    return content


@pytest.mark.parametrize("target", TARGETS)
def test_only_our_error_comes_out(target, tmp_path):
    seeds, read = TARGETS[target][0](), TARGETS[target][1]
    assert all(read(seed) for seed in seeds[:2])
    chance, refused = random.Random(target), 0
    for _ in range(ROUNDS):
        content = mutated(chance.choice(seeds), chance)
        try:
            read(content)
        except opscope.OpscopeError:
            refused += 1
        except Exception as error:
            (tmp_path / "input").write_bytes(content)
            error.add_note(f"The input is in {tmp_path}")
            raise
    assert 0 < refused < ROUNDS
