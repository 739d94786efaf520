"""The tokens of Relay's text, and the types and attribute values that are read from them.

They share a file because a comment may hold a type, which the tokenizer reads.
"""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any, NoReturn

from opscope.formats.tvm.expressions import FUNCTION_TYPE, dtype_name
from opscope.graph.types import UNKNOWN, Dim, ValueType, tuple_type

_TOKEN = re.compile(
    r"""
    # Skipped: white space, comments that hold no type, and either kind of version header.
    (?:\s+|//[^\n]*|/\*(?!\s*ty=).*?\*/|\#\[version[^\]]*\]|\Av\d+\.\d+\.\d+)*+
    (?: (?P<type_comment>/\*.*?\*/)
      | (?P<metadata>\#\[metadata\]|METADATA:)
      | (?P<local>%[\w/]+(?:(?:\.|::|:(?=\d))[\w/]+)*)  # %x, %fc1.weight, %onnx::Conv_1, %dense/bias:0
      | (?P<global>@[\w.]+)
      | (?P<number>(?:\d+\.?\d*(?:e[-+]?\d+)?|inf|nan)(?:[fiuh]\d*)?\b)
      | (?P<tuple_index>\.\d+)
      | (?P<name>[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)*)
      | (?P<string>"(?:[^"\\]|\\.)*")
      | (?P<punctuation>->|=>|[<>=!]=|\S)
      | (?P<end>\Z) )""",
    re.VERBOSE | re.DOTALL,
)
_NUMBER = re.compile(r"(inf|nan|.*?)(?:([fiuh])(\d*))?")
"""A number's digits, and the letter and bits of its type if it has a suffix."""
_DTYPE = re.compile(r"(b?float|u?int)\d+\w*|bool")
_CLOSING_BRACKETS = {"(": ")", "[": "]", "{": "}"}
_KEYWORD_VALUES = {"True": True, "False": False, "None": None, "nullptr": None}
_MAX_INTEGER_DIGITS = 30

END_KINDS = ("end", "metadata")
"""The kinds of token at which the program ends. What follows the metadata's marker is JSON."""


class RelaySyntaxError(Exception):
    """The text is not valid Relay. The message starts with the line and column."""


class Tokens:
    """A cursor on the next token of a text."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.kind = ""
        """The name of the group in `_TOKEN` that the token matches."""
        self.text = ""
        self.start = 0
        self.end = 0
        self.commented_type = UNKNOWN
        """The type in a `/* ty=… */` just before the token. It is that of what precedes the comment."""
        self.take()

    def take(self) -> str:
        """Return the token's text, and move to the next token."""
        taken = self.text
        self.commented_type = UNKNOWN
        while self.kind not in END_KINDS:
            token = _TOKEN.match(self.source, self.end)
            assert token is not None and token.lastgroup is not None
            self.kind = token.lastgroup
            self.text = token[self.kind]
            self.start, self.end = token.span(self.kind)
            if self.kind != "type_comment":
                break
            type_text = self.text[2:-2].partition("ty=")[2].partition(" span=")[0]
            self.commented_type = _parse_commented_type(type_text)
        return taken

    def accept(self, text: str) -> bool:
        """Take the token if it is this one, and return whether it was."""
        if self.text != text:
            return False
        self.take()
        return True

    def expect(self, text: str) -> None:
        """Take the token, which must be this one."""
        if not self.accept(text):
            self.fail(f"'{text}'")

    def fail(self, expected: str) -> NoReturn:
        """Raise a RelaySyntaxError that says what was expected in place of the token."""
        line = self.source.count("\n", 0, self.start) + 1
        column = self.start - self.source.rfind("\n", 0, self.start)
        actual = "the end of the file" if self.kind == "end" else f"'{self.text[:40]}'"
        raise RelaySyntaxError(f"line {line}, column {column}: expected {expected}, but found {actual}")

    def is_followed_by(self, pattern: str) -> bool:
        """Whether the text after the token, and any white space, matches a regular expression."""
        return re.compile(rf"\s*{pattern}").match(self.source, self.end) is not None

    def starts_line(self) -> bool:
        """Whether there is a line break in the white space before the token, at most 200 characters back."""
        before = self.source[max(0, self.start - 200) : self.start]
        return "\n" in before[len(before.rstrip()) :]

    def next_item(self, closing: str) -> bool:
        """Move to a list's next item. If it has no more, take its closing bracket and return False.

        The list may end in a comma.
        """
        self.accept(",")
        if self.kind in END_KINDS:
            self.fail(f"'{closing}'")
        return not self.accept(closing)

    def skip_brackets(self) -> str:
        """Move past the pair of brackets that opens here, and return the text between them."""
        start = self.end
        unclosed = [_CLOSING_BRACKETS[self.take()]]
        while unclosed:
            if self.kind in END_KINDS:
                self.fail(f"'{unclosed[-1]}'")
            end = self.start
            text = self.take()
            if text == unclosed[-1]:
                unclosed.pop()
            elif text in _CLOSING_BRACKETS:
                unclosed.append(_CLOSING_BRACKETS[text])
        return self.source[start:end]


def read_type(tokens: Tokens) -> ValueType:
    """Read a type. One that is no tensor, scalar or tuple is opaque."""
    if tokens.accept("("):
        item_types = []
        while tokens.next_item(")"):
            item_types.append(read_type(tokens))
        return tuple_type(item_types)
    if tokens.accept("?") or tokens.accept("_"):
        return UNKNOWN
    if tokens.kind != "name":
        tokens.fail("a type")

    name = tokens.take()
    if name == "Tensor":
        return _read_tensor_type(tokens)
    while tokens.text in ("(", "["):
        tokens.skip_brackets()
    if name == "fn":
        if tokens.accept("->"):
            read_type(tokens)
        return FUNCTION_TYPE
    if _DTYPE.fullmatch(name):
        return ValueType(dtype_name(name), ())
    return ValueType(name, kind="opaque")


def read_attribute_value(tokens: Tokens) -> Any:
    """Read a list, number, string, boolean or None. Any other value is returned as its text."""
    if tokens.text in ("[", "("):
        closing = _CLOSING_BRACKETS[tokens.take()]
        items = []
        while tokens.next_item(closing):
            items.append(read_attribute_value(tokens))
        return items

    is_negative = tokens.accept("-")
    if tokens.kind == "number":
        number, _ = parse_number(tokens.take())
        return -number if is_negative else number
    if tokens.text == "{":
        return tokens.skip_brackets()
    if tokens.kind not in ("name", "string", "local", "global") and tokens.text != "?":
        tokens.fail("a value")

    start = tokens.start
    text = tokens.take()
    if text.startswith('"'):
        return text[1:-1]
    while tokens.text in ("[", "("):
        tokens.skip_brackets()
        text = tokens.source[start : tokens.start].strip()
    return _KEYWORD_VALUES.get(text, text)


def parse_number(text: str) -> tuple[int | float, str]:
    """A number's value and its element type: `1f` is float32, `1h` float16 and `1i64` int64."""
    number = _NUMBER.fullmatch(text)
    assert number is not None
    digits, letter, bits = number.groups()
    if letter == "h":
        return float(digits), f"float{bits or 16}"
    if letter == "f" or not digits.isdecimal():
        return float(digits), f"float{bits or 32}"
    prefix = "uint" if letter == "u" else "int"
    return int(digits[:_MAX_INTEGER_DIGITS]), f"{prefix}{bits or 32}"


def _read_tensor_type(tokens: Tokens) -> ValueType:
    """Read what follows the word `Tensor`: `[(1, ?, 3), float32]`."""
    tokens.expect("[")
    if tokens.text != "(":
        tokens.fail("a shape")
    without_comments = re.sub(r"/\*.*?\*/", "", tokens.skip_brackets())
    dims = [dim.strip() for dim in without_comments.split(",") if dim.strip()]
    tokens.expect(",")
    dtype = dtype_name(tokens.take())
    tokens.expect("]")
    return ValueType(dtype, tuple(map(_parse_dim, dims)))


def _parse_dim(text: str) -> Dim:
    """A size such as `3` or `3i64`, or a symbol. Anything else is unknown."""
    if size := re.fullmatch(r"([0-9]{1,18})(i\d+)?", text):
        return int(size[1])
    if text.isidentifier():
        return text
    return None


@lru_cache(maxsize=4096)
def _parse_commented_type(text: str) -> ValueType:
    try:
        return read_type(Tokens(text))
    except RelaySyntaxError:
        return UNKNOWN
