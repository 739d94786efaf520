"""The words of Relay's text, and its types and attribute values."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any, NoReturn

from opscope.formats.tvm.expressions import FUNCTION_TYPE, dtype_name
from opscope.graph.types import UNKNOWN, Dim, ValueType, tuple_type

_TOKEN = re.compile(
    r"""(?:\s+|//[^\n]*|/\*(?!\s*ty=).*?\*/|\#\[version[^\]]*\]|\Av\d+\.\d+\.\d+)*+
    (?: (?P<comment>/\*.*?\*/)
      | (?P<metadata>\#\[metadata\]|METADATA:)
      | (?P<local>%[\w/]+(?:(?:\.|::|:(?=\d))[\w/]+)*)
      | (?P<global>@[\w.]+)
      | (?P<number>(?:\d+\.?\d*(?:e[-+]?\d+)?|inf|nan)(?:[fiuh]\d*)?\b)
      | (?P<item>\.\d+)
      | (?P<name>[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)*)
      | (?P<string>"(?:[^"\\]|\\.)*")
      | (?P<sign>->|=>|[<>=!]=|\S)
      | (?P<end>\Z) )""",
    re.VERBOSE | re.DOTALL,
)
_DTYPE = re.compile(r"(b?float|u?int)\d+\w*|bool")
_CLOSING = {"(": ")", "[": "]", "{": "}"}
_WORDS = {"True": True, "False": False, "None": None, "nullptr": None}


class RelaySyntaxError(Exception):
    """The message starts with the line and column."""


class Tokens:
    """One token ahead. A type comment is not a token; it is kept in `stated`, for what came before it."""

    def __init__(self, text: str) -> None:
        self.source, self.end = text, 0
        self.kind, self.text, self.start = "", "", 0
        self.stated = UNKNOWN
        self.take()

    def take(self) -> str:
        taken, self.stated = self.text, UNKNOWN
        while self.kind not in ("end", "metadata"):
            found = _TOKEN.match(self.source, self.end)
            assert found is not None and found.lastgroup is not None
            self.kind, self.text = found.lastgroup, found[found.lastgroup]
            self.start, self.end = found.span(self.kind)
            if self.kind != "comment":
                break
            self.stated = _stated_type(self.text[2:-2].partition("ty=")[2].partition(" span=")[0])
        return taken

    def accept(self, text: str) -> bool:
        return self.text == text and bool(self.take())

    def expect(self, text: str) -> None:
        if not self.accept(text):
            self.fail(f"'{text}'")

    def fail(self, expected: str) -> NoReturn:
        line, column = (
            self.source.count("\n", 0, self.start) + 1,
            self.start - self.source.rfind("\n", 0, self.start),
        )
        found = "the end of the file" if self.kind == "end" else f"'{self.text[:40]}'"
        raise RelaySyntaxError(f"line {line}, column {column}: expected {expected}, but found {found}")

    def is_followed_by(self, pattern: str) -> bool:
        return re.compile(rf"\s*{pattern}").match(self.source, self.end) is not None

    def more(self, closing: str) -> bool:
        """Whether a list goes on. It may end in a comma."""
        self.accept(",")
        if self.kind in ("end", "metadata"):
            self.fail(f"'{closing}'")
        return not self.accept(closing)

    def skip_brackets(self) -> str:
        """Passes over what is in the bracket that opens here, and returns it."""
        start, expected = self.end, [_CLOSING[self.take()]]
        while expected:
            if self.kind in ("end", "metadata"):
                self.fail(f"'{expected[-1]}'")
            end, word = self.start, self.take()
            expected = expected[:-1] if word == expected[-1] else [*expected, *_CLOSING.get(word, "")]
        return self.source[start:end]


def read_type(tokens: Tokens) -> ValueType:
    if tokens.accept("("):
        parts = []
        while tokens.more(")"):
            parts.append(read_type(tokens))
        return tuple_type(parts)
    if tokens.accept("?") or tokens.accept("_"):
        return UNKNOWN
    if tokens.kind != "name":
        tokens.fail("a type")
    name = tokens.take()
    if name == "Tensor":
        tokens.expect("[")
        if tokens.text != "(":
            tokens.fail("a shape")
        dims = [
            word.strip()
            for word in re.sub(r"/\*.*?\*/", "", tokens.skip_brackets()).split(",")
            if word.strip()
        ]
        tokens.expect(",")
        dtype = dtype_name(tokens.take())
        tokens.expect("]")
        return ValueType(dtype, tuple(map(_dim, dims)))
    while tokens.text in ("(", "["):
        tokens.skip_brackets()
    if name == "fn" and tokens.accept("->"):
        read_type(tokens)
    if name == "fn":
        return FUNCTION_TYPE
    return ValueType(dtype_name(name), ()) if _DTYPE.fullmatch(name) else ValueType(name, kind="opaque")


def read_setting(tokens: Tokens) -> Any:
    """An attribute's value. What is none of the plain kinds stays text."""
    if tokens.text in ("[", "("):
        closing, items = _CLOSING[tokens.take()], []
        while tokens.more(closing):
            items.append(read_setting(tokens))
        return items
    negative = tokens.accept("-")
    if tokens.kind == "number":
        number = read_number(tokens.take())[0]
        return -number if negative else number
    if tokens.text == "{":
        return tokens.skip_brackets()
    if tokens.kind not in ("name", "string", "local", "global") and tokens.text != "?":
        tokens.fail("a value")
    start, word = tokens.start, tokens.take()
    while tokens.text in ("[", "(") and not word.startswith('"'):
        tokens.skip_brackets()
        word = tokens.source[start : tokens.start].strip()
    return word[1:-1] if word.startswith('"') else _WORDS.get(word, word)


def read_number(word: str) -> tuple[int | float, str]:
    """With its type: `1f` is float32, `1h` float16 and `1i64` int64."""
    found = re.fullmatch(r"(inf|nan|.*?)(?:([fiuh])(\d*))?", word)
    assert found is not None
    digits, letter, bits = found.groups()
    if letter in ("f", "h") or not digits.isdecimal():
        return float(digits), f"float{bits or (16 if letter == 'h' else 32)}"
    return int(digits[:30]), f"{'u' * (letter == 'u')}int{bits or 32}"


def _dim(word: str) -> Dim:
    if size := re.fullmatch(r"([0-9]{1,18})(i\d+)?", word):
        return int(size[1])
    return word if word.isidentifier() else None


@lru_cache(maxsize=4096)
def _stated_type(text: str) -> ValueType:
    try:
        return read_type(Tokens(text))
    except RelaySyntaxError:
        return UNKNOWN
