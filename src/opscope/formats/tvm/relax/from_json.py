"""Parsing Relax's `save_json`, of TVM 0.25 to 0.27: a whole module, or the metadata of a script."""

from __future__ import annotations

from typing import Any

from opscope.formats.tvm.arrays import weight_from_base64
from opscope.formats.tvm.expressions import Expression, Module, tuple_get_item
from opscope.formats.tvm.relax.objects import ObjectTable
from opscope.formats.tvm.relax.prim_func_text import format_prim_func
from opscope.formats.tvm.trampoline import Steps, gather_engine, run_steps

_TYPE_FIELDS = ("ty", "struct_info_", "struct_info")
"""What the versions of TVM call the field with an expression's type."""


class RelaxJsonParser:
    """Turns the objects of a JSON document into expressions."""

    def __init__(self, document: Any) -> None:
        self._objects = ObjectTable(document)
        self._expressions: dict[int, Expression | None] = {}
        """By the object's index. None while it is being parsed."""

    def parse_module(self) -> Module:
        """Parse a document that holds a module, or one function."""
        objects = self._objects
        root_kind = objects.kind(objects.root)
        if root_kind == "Function":
            return Module("Relax", {"main": run_steps(self._parse(objects.root))}, objects.version)
        if root_kind != "IRModule":
            raise ValueError(f"it holds a {root_kind}, not a module")
        functions = {}
        for global_var, function in objects.entries(objects.field(objects.root, "functions")):
            name = objects.name(global_var)
            kind = objects.kind(function)
            if kind == "PrimFunc":
                lines = format_prim_func(objects, function, name)
                functions[name] = Expression("prim_func", attributes={"text": lines})
            elif kind == "Function":
                functions[name] = run_steps(self._parse(function))
        return Module("Relax", functions, objects.version)

    def parse_constants(self) -> dict[str, list[Expression]]:
        """Parse a script's metadata, and return what `metadata[key][index]` looks up."""
        objects = self._objects
        arrays = {
            str(objects.data(key)): objects.items(array) for key, array in objects.entries(objects.root)
        }
        return {key: [run_steps(self._parse(index)) for index in indices] for key, indices in arrays.items()}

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
        if expression.weight is not None:
            expression.type = expression.weight.type
        else:
            expression.type = self._objects.value_type(self._objects.field(index, *_TYPE_FIELDS))
        return expression

    def _parse_all(self, indices: list[int]) -> Steps[list[Expression]]:
        return gather_engine(map(self._parse, indices))

    def _parse_fields(self, index: int, *names: str) -> Steps[list[Expression]]:
        return self._parse_all([self._objects.field(index, name) for name in names])

    def _is_scalar(self, index: int) -> bool:
        """Whether a variable or call is a scalar of TensorIR, such as a symbolic size."""
        return self._objects.kind(self._objects.field(index, *_TYPE_FIELDS)) == "PrimType"

    def _parse_by_kind(self, index: int) -> Steps[Expression]:
        objects = self._objects
        kind = objects.kind(index)
        match kind:
            case "Var" | "DataflowVar" if not self._is_scalar(index):
                return Expression("var", objects.name(index))
            case "GlobalVar":
                return Expression("global", objects.name(index))
            case "Op":
                return Expression("operator", str(objects.data(index)))
            case "Constant" | "GenericConst":
                content = objects.field(index, "data", "value")
                if objects.kind(content) == "Tensor":
                    return Expression("constant", weight=weight_from_base64(objects.data(content)))
            case "Call" if not self._is_scalar(index):
                children = yield self._parse_all([objects.field(index, "op"), *objects.items(index, "args")])
                return Expression("call", children=children, attributes=objects.attributes(index))
            case "Tuple":
                items = yield self._parse_all(objects.items(index, "fields"))
                return Expression("builtin", kind, items)
            case "TupleGetItem":
                tuple_value = yield self._parse(objects.field(index, "tuple_value"))
                return tuple_get_item(tuple_value, objects.field(index, "index"))
            case "If":
                children = yield self._parse_fields(index, "cond", "true_branch", "false_branch")
                return Expression("if", children=children)
            case "Function":
                variables = yield self._parse_all(objects.items(index, "params"))
                body = yield self._parse(objects.field(index, "body"))
                attributes = objects.attributes(index)
                return Expression("function", children=[body], variables=variables, attributes=attributes)
            case "SeqExpr":
                return (yield from self._parse_sequence(index))
            case "ExternFunc":
                return Expression("immediate", attributes={"value": objects.name(index)})
        return Expression("immediate", attributes={"value": objects.literal(index)})

    def _parse_sequence(self, index: int) -> Steps[Expression]:
        """Parse a SeqExpr, with all its binding blocks, as one block."""
        objects = self._objects
        block = Expression("block")
        for binding_block in objects.items(index, "blocks"):
            for binding in objects.items(binding_block, "bindings"):
                variable, value = yield self._parse_fields(binding, "var", "value")
                if objects.kind(binding) == "MatchCast":
                    value = Expression("builtin", "MatchCast", [value])
                block.variables.append(variable)
                block.children.append(value)
        result = yield self._parse(objects.field(index, "body"))
        block.children.append(result)
        return block
