"""Parsing Relay's `save_json`: a whole module, or the metadata at the end of a text."""

from __future__ import annotations

from typing import Any

from opscope.formats.tvm.expressions import Expression, Module, tuple_get_item
from opscope.formats.tvm.relay.objects import ObjectTable
from opscope.formats.tvm.trampoline import Steps, gather_engine, run_steps

_REF_FIELDS = {"RefCreate": ("value",), "RefRead": ("ref",), "RefWrite": ("ref", "value")}
"""The fields that hold the operands of each operation on refs."""


class RelayJsonParser:
    """Turns the objects of a JSON document into expressions."""

    def __init__(self, document: Any) -> None:
        self._objects = ObjectTable(document)
        self.version = self._objects.version
        self._expressions: dict[int, Expression | None] = {}
        """By the object's index. None while it is being parsed."""

    def parse_module(self) -> Module:
        """Parse a document that holds a module, or one function."""
        objects = self._objects
        root_kind = objects.kind(objects.root)
        if root_kind == "Function":
            return Module("Relay", {"main": run_steps(self._parse(objects.root))}, self.version)
        if root_kind not in ("IRModule", "Module"):
            raise ValueError(f"it holds a {root_kind}, not a module")
        functions = {}
        entries = objects.items(objects.root, "functions")
        for global_var, function in zip(entries[::2], entries[1::2]):
            name = objects.name(global_var)
            functions[name] = run_steps(self._parse(function))
        return Module("Relay", functions, self.version)

    def parse_constants(self) -> list[Expression]:
        """Parse a text's metadata, and return what `meta[relay.Constant]` indexes."""
        objects = self._objects
        array = objects.entries(objects.root).get("relay.Constant")
        if array is None:
            return []
        return [run_steps(self._parse(index)) for index in objects.items(array)]

    def _parse(self, index: int) -> Steps[Expression]:
        """The expression for an object, with its type. A shared object is parsed only once."""
        if index in self._expressions:
            expression = self._expressions[index]
            if expression is None:
                raise ValueError(f"object {index} contains itself")
            return expression

        self._expressions[index] = None
        expression = yield from self._parse_by_kind(index)
        self._expressions[index] = expression
        if expression.kind != "constant":
            objects = self._objects
            type_index = objects.field(index, "_checked_type_") or objects.field(index, "type_annotation")
            expression.type = objects.value_type(type_index)
        return expression

    def _parse_all(self, indices: list[int]) -> Steps[list[Expression]]:
        return gather_engine(map(self._parse, indices))

    def _parse_fields(self, index: int, *names: str) -> Steps[list[Expression]]:
        return self._parse_all([self._objects.field(index, name) for name in names])

    def _parse_by_kind(self, index: int) -> Steps[Expression]:
        objects = self._objects
        kind = objects.kind(index)
        match kind:
            case "Var":
                return Expression("var", objects.name(index))
            case "GlobalVar":
                return Expression("global", objects.name(index))
            case "Constructor":
                return Expression("constructor", objects.name(index))
            case "Op":
                return Expression("operator", objects.text(index))
            case "Constant":
                weight = objects.weight(index)
                return Expression("constant", type=weight.type, weight=weight)
            case "Call":
                children = yield self._parse_all([objects.field(index, "op"), *objects.items(index, "args")])
                return Expression("call", children=children, attributes=objects.attributes(index))
            case "Let":
                variable, value, body = yield self._parse_fields(index, "var", "value", "body")
                return Expression("block", children=[value, body], variables=[variable])
            case "Tuple":
                items = yield self._parse_all(objects.items(index, "fields"))
                return Expression("builtin", kind, items)
            case "TupleGetItem":
                tuple_value = yield self._parse(objects.field(index, "tuple_value"))
                return tuple_get_item(tuple_value, objects.field(index, "index"))
            case "RefCreate" | "RefRead" | "RefWrite":
                operands = yield self._parse_fields(index, *_REF_FIELDS[kind])
                return Expression("builtin", kind, operands)
            case "If":
                children = yield self._parse_fields(index, "cond", "true_branch", "false_branch")
                return Expression("if", children=children)
            case "Match":
                subject = objects.field(index, "data")
                children = yield self._parse_all([subject, *objects.items(index, "clauses")])
                return Expression("match", children=children)
            case "Clause":
                return (yield from self._parse_clause(index))
            case "Function":
                return (yield from self._parse_function(index))
            case "PrimFunc":
                return Expression("prim_func", attributes={"text": []})
        raise ValueError(f"a {objects.type_key(index)} is not an expression of Relay")

    def _parse_function(self, index: int) -> Steps[Expression]:
        objects = self._objects
        variables = yield self._parse_all(objects.items(index, "params"))
        body = yield self._parse(objects.field(index, "body"))
        attributes = objects.attributes(index)
        return Expression("function", children=[body], variables=variables, attributes=attributes)

    def _parse_clause(self, index: int) -> Steps[Expression]:
        variable_indices: list[int] = []
        pattern = self._format_pattern(self._objects.field(index, "lhs"), variable_indices)
        result = yield self._parse(self._objects.field(index, "rhs"))
        variables = yield self._parse_all(variable_indices)
        return Expression("clause", pattern, children=[result], variables=variables)

    def _format_pattern(self, index: int, variables: list[int]) -> str:
        """A pattern's text. The variables that it binds are added to the list."""
        objects = self._objects
        kind = objects.kind(index)
        if kind == "PatternVar":
            variable = objects.field(index, "var")
            variables.append(variable)
            return objects.name(variable)

        if kind == "PatternConstructor":
            name = objects.name(objects.field(index, "constructor"))
        elif "Wild" in kind:
            name = "_"
        else:
            name = ""
        subpatterns = [self._format_pattern(item, variables) for item in objects.items(index, "patterns")]
        if subpatterns:
            return f"{name}({', '.join(subpatterns)})"
        return name
