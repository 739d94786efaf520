"""Parsing Relay's text, as any version printed it and as people wrote it."""

from __future__ import annotations

import json
import re
from collections import ChainMap
from collections.abc import Callable

from opscope.formats.lazy_weights import weight_from_list
from opscope.formats.tvm.expressions import Expression, Module, tuple_get_item
from opscope.formats.tvm.relay.from_json import RelayJsonParser
from opscope.formats.tvm.relay.tokens import (
    END_KINDS,
    RelaySyntaxError,
    Tokens,
    parse_number,
    read_attribute_value,
    read_type,
)
from opscope.graph.types import UNKNOWN, ValueType

_INFIX_OPERATORS = {
    "==": ("equal", 0),
    "!=": ("not_equal", 0),
    "<": ("less", 1),
    ">": ("greater", 1),
    "<=": ("less_equal", 1),
    ">=": ("greater_equal", 1),
    "+": ("add", 2),
    "-": ("subtract", 2),
    "*": ("multiply", 3),
    "/": ("divide", 3),
}
"""The operator that each symbol stands for, and its precedence."""
_REF_BUILTINS = {"ref": "RefCreate", "ref_read": "RefRead", "ref_write": "RefWrite"}


def parse_relay(text: str) -> Module:
    """Parse a module or a lone expression. Raises RelaySyntaxError."""
    return _Parser(text).parse_module()


class _Parser:
    """A recursive descent parser. Each `_parse` method starts at the next token."""

    def __init__(self, text: str) -> None:
        self._tokens = Tokens(text)
        self._scope: ChainMap[str, Expression] = ChainMap()
        self._free_variables: list[Expression] = []
        self._constants: dict[int, Expression] = {}
        """By their index in the metadata, which comes last and gives them their values."""

    def parse_module(self) -> Module:
        """Parse the whole text."""
        tokens = self._tokens
        module = Module("Relay", {})
        while tokens.kind not in END_KINDS:
            if tokens.accept("extern") or tokens.text == "type":
                self._skip_type_definition()
            elif tokens.accept("def"):
                if tokens.kind != "global":
                    tokens.fail("a name such as @main")
                name = tokens.take()[1:]
                module.functions[name] = self._parse_function()
            elif "main" in module.functions:
                tokens.fail("'def'")
            else:
                module.functions["main"] = self._as_function(self._parse_statements())
        if tokens.kind == "metadata":
            self._parse_metadata(module)
        return module

    def _skip_type_definition(self) -> None:
        tokens = self._tokens
        tokens.expect("type")
        tokens.take()
        while tokens.text in ("[", "{"):
            tokens.skip_brackets()

    def _as_function(self, expression: Expression) -> Expression:
        """A lone expression as a function of its free variables."""
        if expression.kind == "function" and not self._free_variables:
            return expression
        return Expression("function", children=[expression], variables=self._free_variables)

    def _parse_metadata(self, module: Module) -> None:
        """Take TVM's version and the constants' values from the JSON that ends the text."""
        tokens = self._tokens
        try:
            metadata = RelayJsonParser(json.loads(tokens.source[tokens.end :]))
        except json.JSONDecodeError as error:
            line = tokens.source.count("\n", 0, tokens.end) + error.lineno
            raise RelaySyntaxError(
                f"line {line}, column {error.colno}: in the metadata: {error.msg}"
            ) from None
        module.version = metadata.version
        for index, stored in enumerate(metadata.parse_constants()):
            if index in self._constants:
                self._constants[index].weight = stored.weight
                self._constants[index].type = stored.type

    def _parse_variable(self) -> Expression:
        """Parse a variable's declaration, `%x: type`. The caller brings it into scope."""
        tokens = self._tokens
        if tokens.kind != "local":
            tokens.fail("a variable such as %x")
        variable = Expression("var", tokens.take()[1:])
        if tokens.text == "{":  # its device
            tokens.skip_brackets()
        if tokens.accept(":"):
            variable.type = read_type(tokens)
        else:
            variable.type = tokens.commented_type
        return variable

    def _parse_function(self) -> Expression:
        """Parse what follows `fn` or `def @name`."""
        tokens = self._tokens
        function = Expression("function")
        if tokens.text == "[":  # its type parameters
            tokens.skip_brackets()
        tokens.expect("(")
        while tokens.next_item(")"):
            if tokens.kind == "name":
                self._parse_attribute(function)
            else:
                function.variables.append(self._parse_variable())
        return_type = UNKNOWN
        if tokens.accept("->"):
            return_type = read_type(tokens)
        body = self._parse_braces(function.variables)
        function.children = [body]

        result = body
        while result.kind == "block":
            result = result.children[-1]
        if result.type == UNKNOWN:
            result.type = return_type
        return function

    def _parse_attribute(self, owner: Expression) -> None:
        """Parse `name=value`, and add it to a function's or call's attributes."""
        name = self._tokens.take()
        self._tokens.expect("=")
        owner.attributes[name] = read_attribute_value(self._tokens)

    def _parse_braces(self, variables: list[Expression]) -> Expression:
        """Parse statements in braces, with the variables in scope."""
        self._tokens.expect("{")
        body = self._parse_in_new_scope(variables, self._parse_statements)
        self._tokens.expect("}")
        return body

    def _parse_in_new_scope(self, variables: list[Expression], parse: Callable[[], Expression]) -> Expression:
        outer = self._scope
        local_names = {variable.name: variable for variable in variables}
        self._scope = outer.new_child(local_names)
        body = parse()
        # The printer's numbered names are unique in the module, and may be used outside their braces.
        outer.update({name: bound for name, bound in local_names.items() if name.isdecimal()})
        self._scope = outer
        return body

    def _parse_statements(self) -> Expression:
        """Parse any bindings, and then the expression that is their result."""
        tokens = self._tokens
        block = Expression("block")
        while True:
            if tokens.accept("free_var"):
                variable = self._parse_variable()
                self._free_variables.append(variable)
                self._scope[variable.name] = variable
                tokens.accept(";")
            elif tokens.kind == "local" and tokens.is_followed_by("=(?![=>])"):  # but not == or =>
                # `%0 = …` declares no variable: the name stands for the expression itself.
                name = tokens.take()[1:]
                tokens.take()
                self._scope[name] = self._parse_expression()
                tokens.accept(";")
            elif tokens.accept("let"):
                variable = self._parse_variable()
                tokens.expect("=")
                if tokens.text == "fn":  # it may call itself
                    self._scope[variable.name] = variable
                block.variables.append(variable)
                block.children.append(self._parse_expression())
                tokens.expect(";")
                self._scope[variable.name] = variable
            else:
                expression = self._parse_expression()
                block.children.append(expression)
                if not self._accept_separator():
                    return block if block.variables else expression
                block.variables.append(Expression("var"))  # nothing reads the result

    def _accept_separator(self) -> bool:
        """Take the `;` or `;;` after an expression, if any, and return whether a statement follows."""
        tokens = self._tokens
        if not tokens.accept(";"):
            return False
        return tokens.accept(";") or (tokens.text != "}" and tokens.kind != "end")

    def _parse_expression(self, min_precedence: int = 0) -> Expression:
        """Parse operands that are joined by infix operators of at least this precedence."""
        tokens = self._tokens
        left = self._parse_postfix()
        while tokens.text in _INFIX_OPERATORS:
            name, precedence = _INFIX_OPERATORS[tokens.text]
            if precedence < min_precedence:
                break
            tokens.take()
            right = self._parse_expression(precedence + 1)
            left = Expression("call", children=[Expression("operator", name), left, right])
        return left

    def _parse_postfix(self) -> Expression:
        """Parse a primary expression, and the tuple indices and calls that follow it."""
        tokens = self._tokens
        expression = self._parse_primary()
        while True:
            if expression.type == UNKNOWN and expression.kind != "function":
                expression.type = tokens.commented_type
            if tokens.kind == "tuple_index":
                digits = tokens.take()[1:20]  # after the dot, and no more than 64 bits need
                expression = tuple_get_item(expression, int(digits))
            elif tokens.text == "(" and expression.kind != "constant" and not tokens.starts_line():
                expression = self._parse_call(expression)
            else:
                return expression

    def _parse_call(self, callee: Expression) -> Expression:
        """Parse the arguments and attributes that follow a callee."""
        tokens = self._tokens
        call = Expression("call", children=[callee])
        tokens.expect("(")
        while tokens.next_item(")"):
            if tokens.kind == "name" and tokens.is_followed_by("=(?!=)"):
                self._parse_attribute(call)
            else:
                call.children.append(self._parse_expression())
                if tokens.text not in (",", ")"):
                    tokens.fail("',' or ')'")
        if callee.kind == "operator" and callee.name in _REF_BUILTINS:
            return Expression("builtin", _REF_BUILTINS[callee.name], call.children[1:])
        return call

    def _parse_primary(self) -> Expression:
        tokens = self._tokens
        if tokens.kind == "local":
            return self._parse_local()
        if tokens.kind == "global":
            return Expression("global", tokens.take()[1:])
        if tokens.kind == "number" or tokens.text in ("-", "True", "False"):
            return self._parse_scalar()
        if tokens.text == "{":
            return self._parse_braces([])
        if tokens.kind == "name":
            return self._parse_keyword_or_name()
        if not tokens.accept("("):
            tokens.fail("an expression")

        # A tuple, or one expression in parentheses.
        items = []
        has_comma = False
        while tokens.next_item(")"):
            if tokens.text == "let":
                items.append(self._parse_statements())
            else:
                items.append(self._parse_expression())
            has_comma = has_comma or tokens.text == ","
        if has_comma or not items:
            return Expression("builtin", "Tuple", items)
        return items[0]

    def _parse_keyword_or_name(self) -> Expression:
        tokens = self._tokens
        word = tokens.take()
        if word == "fn":
            return self._parse_function()
        if word == "if":
            condition = self._parse_primary()
            then_branch = self._parse_braces([])
            tokens.expect("else")
            else_branch = self._parse_primary()  # braces, or another if
            return Expression("if", children=[condition, then_branch, else_branch])
        if word == "match":
            return self._parse_match()
        if word == "meta" and tokens.text == "[":
            return self._parse_constant_reference()
        if word[0].isupper():
            return Expression("constructor", word)
        return Expression("operator", word)

    def _parse_constant_reference(self) -> Expression:
        """Parse what follows the word `meta`: `[relay.Constant][0]`."""
        tokens = self._tokens
        tokens.skip_brackets()
        if tokens.text != "[" or not tokens.is_followed_by(r"[0-9]{1,9}\]"):
            tokens.fail("a number in brackets")
        index = int(tokens.skip_brackets())
        return self._constants.setdefault(index, Expression("constant"))

    def _parse_scalar(self) -> Expression:
        """Parse a number or a boolean, or the negation of any other expression."""
        tokens = self._tokens
        sign = -1 if tokens.accept("-") else 1
        if tokens.kind == "number":
            magnitude, dtype = parse_number(tokens.take())
            scalar = sign * magnitude
        elif sign < 0:
            return Expression("call", children=[Expression("operator", "negative"), self._parse_postfix()])
        else:
            scalar = tokens.take() == "True"
            dtype = "bool"
        weight = weight_from_list("", dtype, (), [scalar])
        return Expression("constant", type=ValueType(dtype, ()), weight=weight)

    def _parse_local(self) -> Expression:
        """Parse a use of a local name.

        A name may hold dots, so `%a.1` is an item of `%a` only if there is no such name.
        """
        name = self._tokens.text[1:]
        indices: list[int] = []
        while name not in self._scope:
            indexed = re.fullmatch(r"(.+)\.([0-9]{1,9})", name)
            if indexed is None:
                self._tokens.fail("a variable that has been defined")
            name = indexed[1]
            indices.insert(0, int(indexed[2]))
        self._tokens.take()
        expression = self._scope[name]
        for index in indices:
            expression = tuple_get_item(expression, index)
        return expression

    def _parse_match(self) -> Expression:
        """Parse what follows the word `match`."""
        tokens = self._tokens
        tokens.accept("?")  # its clauses need not cover every case
        match = Expression("match", children=[self._parse_primary()])
        tokens.expect("{")
        while tokens.next_item("}"):
            clause = Expression("clause")
            clause.name = self._parse_pattern(clause.variables)
            tokens.expect("=>")
            clause.children = [self._parse_in_new_scope(clause.variables, self._parse_expression)]
            match.children.append(clause)
        return match

    def _parse_pattern(self, variables: list[Expression]) -> str:
        """Parse a pattern and return its text. The variables that it binds are added to the list."""
        tokens = self._tokens
        if tokens.kind == "local":
            variable = self._parse_variable()
            variables.append(variable)
            return variable.name

        name = ""
        if tokens.kind == "name":
            name = tokens.take()
        elif tokens.text != "(":
            tokens.fail("a pattern")
        subpatterns = []
        if tokens.accept("("):
            while tokens.next_item(")"):
                subpatterns.append(self._parse_pattern(variables))
        if subpatterns:
            return f"{name}({', '.join(subpatterns)})"
        return name
