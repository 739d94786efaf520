"""Parsing Relay's text, as any version printed it and as people wrote it."""

from __future__ import annotations

import json
import re
from collections import ChainMap

from opscope.formats.lazy_weights import listed_weight
from opscope.formats.tvm.expressions import Expression, Module
from opscope.formats.tvm.relay.from_json import RelayJson
from opscope.formats.tvm.relay.tokens import RelaySyntaxError, Tokens, read_number, read_setting, read_type
from opscope.graph.types import UNKNOWN, ValueType

_INFIX = [
    {"==": "equal", "!=": "not_equal"},
    {"<": "less", ">": "greater", "<=": "less_equal", ">=": "greater_equal"},
    {"+": "add", "-": "subtract"},
    {"*": "multiply", "/": "divide"},
]
_PRECEDENCE = {sign: (level, name) for level, signs in enumerate(_INFIX) for sign, name in signs.items()}
_REFS = {"ref": "RefCreate", "ref_read": "RefRead", "ref_write": "RefWrite"}


def parse_relay(text: str) -> Module:
    return _Parser(text).module()


class _Parser:
    def __init__(self, text: str) -> None:
        self._tokens = Tokens(text)
        self._names: ChainMap[str, Expression] = ChainMap()
        self._free: list[Expression] = []
        self._constants: dict[int, Expression] = {}

    def module(self) -> Module:
        tokens, module = self._tokens, Module("Relay", {})
        while tokens.kind not in ("end", "metadata"):
            if tokens.accept("extern") or tokens.text == "type":
                tokens.expect("type")
                tokens.take()
                while tokens.text in ("[", "{"):
                    tokens.skip_brackets()
            elif tokens.accept("def"):
                if tokens.kind != "global":
                    tokens.fail("a name such as @main")
                name = tokens.take()[1:]
                module.functions[name] = self._function()
            elif "main" in module.functions:
                tokens.fail("'def'")
            else:  # a lone expression
                body = self._statements()
                is_function = body.kind == "function" and not self._free
                module.functions["main"] = (
                    body if is_function else Expression("function", "", [body], self._free)
                )
        if tokens.kind == "metadata":
            self._read_metadata(module)
        return module

    def _read_metadata(self, module: Module) -> None:
        tokens = self._tokens
        try:
            table = RelayJson(json.loads(tokens.source[tokens.end :]))
        except json.JSONDecodeError as error:
            line = tokens.source.count("\n", 0, tokens.end) + error.lineno
            raise RelaySyntaxError(
                f"line {line}, column {error.colno}: in the metadata: {error.msg}"
            ) from None
        module.version = table.version
        for number, stored in enumerate(table.listed_constants()):
            if number in self._constants:
                self._constants[number].weight, self._constants[number].type = stored.weight, stored.type

    def _variable(self) -> Expression:
        tokens = self._tokens
        if tokens.kind != "local":
            tokens.fail("a variable such as %x")
        variable = Expression("var", tokens.take()[1:])
        if tokens.text == "{":  # its device
            tokens.skip_brackets()
        variable.type = read_type(tokens) if tokens.accept(":") else tokens.stated
        return variable

    def _function(self) -> Expression:
        tokens, function = self._tokens, Expression("function")
        if tokens.text == "[":
            tokens.skip_brackets()
        tokens.expect("(")
        while tokens.more(")"):
            if tokens.kind == "name":
                self._attribute(function)
            else:
                function.variables.append(self._variable())
        result = read_type(tokens) if tokens.accept("->") else UNKNOWN
        function.parts = [self._braced(function.variables)]
        last = function.parts[0]
        while last.kind == "block":
            last = last.parts[-1]
        last.type = result if last.type == UNKNOWN else last.type
        return function

    def _attribute(self, owner: Expression) -> None:
        name = self._tokens.take()
        self._tokens.expect("=")
        owner.attributes[name] = read_setting(self._tokens)

    def _braced(self, variables: list[Expression]) -> Expression:
        self._tokens.expect("{")
        body = self._scoped(variables, True)
        self._tokens.expect("}")
        return body

    def _scoped(self, variables: list[Expression], is_block: bool) -> Expression:
        outer, self._names = self._names, self._names.new_child({v.name: v for v in variables})
        body = self._statements() if is_block else self._expression()
        # The printer's numbered names are unique in the module, and may be used outside their braces.
        outer.update({name: held for name, held in self._names.maps[0].items() if name.isdecimal()})
        self._names = outer
        return body

    def _statements(self) -> Expression:
        tokens, block = self._tokens, Expression("block")
        while True:
            if tokens.accept("free_var"):
                self._free.append(variable := self._variable())
                self._names[variable.name] = variable
                tokens.accept(";")
                continue
            if tokens.kind == "local" and tokens.is_followed_by("=(?![=>])"):
                name = tokens.take()[1:]
                tokens.take()
                self._names[name] = self._expression()
                tokens.accept(";")
                continue
            if is_let := tokens.accept("let"):
                variable = self._variable()
                tokens.expect("=")
                if tokens.text == "fn":  # it may call itself
                    self._names[variable.name] = variable
            value = self._expression()
            if is_let:
                tokens.expect(";")
                self._names[variable.name] = variable
            elif tokens.accept(";") and (tokens.accept(";") or (tokens.text != "}" and tokens.kind != "end")):
                variable = Expression("var")
            else:
                block.parts.append(value)
                return block if block.variables else value
            block.variables.append(variable)
            block.parts.append(value)

    def _expression(self, least: int = 0) -> Expression:
        tokens, left = self._tokens, self._postfix()
        while tokens.kind == "sign" and _PRECEDENCE.get(tokens.text, (-1, ""))[0] >= least:
            level, name = _PRECEDENCE[tokens.take()]
            left = Expression("call", "", [Expression("operator", name), left, self._expression(level + 1)])
        return left

    def _postfix(self) -> Expression:
        tokens, found = self._tokens, self._primary()
        while True:
            if found.type == UNKNOWN and found.kind != "function":
                found.type = tokens.stated
            if tokens.kind == "item":
                found = _item(found, int(tokens.take()[1:20]))
            elif tokens.text == "(" and found.kind != "constant" and "\n" not in self._gap():
                found = self._call(found)
            else:
                return found

    def _gap(self) -> str:
        """The white space before the next token."""
        before = self._tokens.source[max(0, self._tokens.start - 200) : self._tokens.start]
        return before[len(before.rstrip()) :]

    def _call(self, callee: Expression) -> Expression:
        tokens, call = self._tokens, Expression("call", "", [callee])
        tokens.expect("(")
        while tokens.more(")"):
            if tokens.kind == "name" and tokens.is_followed_by("=(?!=)"):
                self._attribute(call)
            else:
                call.parts.append(self._expression())
                if tokens.text not in (",", ")"):
                    tokens.fail("',' or ')'")
        if callee.kind == "operator" and callee.name in _REFS:
            return Expression("built in", _REFS[callee.name], call.parts[1:])
        return call

    def _primary(self) -> Expression:
        tokens = self._tokens
        if tokens.kind == "local":
            return self._local()
        if tokens.kind == "global":
            return Expression("global", tokens.take()[1:])
        if tokens.kind == "number" or tokens.text in ("-", "True", "False"):
            return self._scalar()
        if tokens.text == "{":
            return self._braced([])
        if tokens.accept("("):
            parts, is_tuple = [], False
            while tokens.more(")"):
                parts.append(self._statements() if tokens.text == "let" else self._expression())
                is_tuple |= tokens.text == ","
            return Expression("built in", "Tuple", parts) if is_tuple or not parts else parts[0]
        if tokens.kind != "name":
            tokens.fail("an expression")
        return self._named(tokens.take())

    def _named(self, word: str) -> Expression:
        tokens = self._tokens
        if word == "fn":
            return self._function()
        if word == "if":
            parts = [self._primary(), self._braced([])]
            tokens.expect("else")
            return Expression("if", "", [*parts, self._primary()])
        if word == "match":
            return self._match()
        if word == "meta" and tokens.text == "[":
            tokens.skip_brackets()
            if tokens.text != "[" or not tokens.is_followed_by(r"[0-9]{1,9}\]"):
                tokens.fail("a number in brackets")
            return self._constants.setdefault(int(tokens.skip_brackets()), Expression("constant"))
        return Expression("constructor" if word[0].isupper() else "operator", word)

    def _scalar(self) -> Expression:
        tokens = self._tokens
        sign = -1 if tokens.accept("-") else 1
        if tokens.kind != "number" and sign < 0:
            return Expression("call", "", [Expression("operator", "negative"), self._postfix()])
        number, dtype = (
            read_number(tokens.take()) if tokens.kind == "number" else (tokens.take() == "True", "bool")
        )
        return Expression(
            "constant", type=ValueType(dtype, ()), weight=listed_weight("", dtype, (), [sign * number])
        )

    def _local(self) -> Expression:
        """A name may hold dots, so `%a.1` is an item of `%a` only if there is no such name."""
        name = self._tokens.text[1:]
        items: list[int] = []
        while name not in self._names and (split := re.fullmatch(r"(.+)\.([0-9]{1,9})", name)):
            name, items = split[1], [int(split[2]), *items]
        if name not in self._names:
            self._tokens.fail("a variable that has been defined")
        self._tokens.take()
        found = self._names[name]
        for index in items:
            found = _item(found, index)
        return found

    def _match(self) -> Expression:
        tokens = self._tokens
        tokens.accept("?")
        match = Expression("match", "", [self._primary()])
        tokens.expect("{")
        while tokens.more("}"):
            clause = Expression("clause")
            clause.name = self._pattern(clause.variables)
            tokens.expect("=>")
            clause.parts = [self._scoped(clause.variables, False)]
            match.parts.append(clause)
        return match

    def _pattern(self, variables: list[Expression]) -> str:
        tokens = self._tokens
        if tokens.kind == "local":
            variables.append(self._variable())
            return variables[-1].name
        if tokens.kind != "name" and tokens.text != "(":
            tokens.fail("a pattern")
        name, parts = tokens.take() if tokens.kind == "name" else "", []
        if tokens.accept("("):
            while tokens.more(")"):
                parts.append(self._pattern(variables))
        return f"{name}({', '.join(parts)})" if parts else name


def _item(whole: Expression, index: int) -> Expression:
    return Expression("built in", "TupleGetItem", [whole], attributes={"index": index})
