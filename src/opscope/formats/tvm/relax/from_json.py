"""Relax's `save_json`, of TVM 0.25 to 0.27."""

from __future__ import annotations

from typing import Any

from opscope.formats.tvm.arrays import from_base64
from opscope.formats.tvm.expressions import Expression, Module, Steps, each, run_steps
from opscope.formats.tvm.relax.objects import Objects
from opscope.formats.tvm.relax.prim_func_text import primitive_lines

_TYPE = ("ty", "struct_info_", "struct_info")


class RelaxJson:
    def __init__(self, parsed: Any) -> None:
        self._objects = Objects(parsed)
        self._made: dict[int, Expression | None] = {}

    def module(self) -> Module:
        objects = self._objects
        if objects.kind(objects.root) == "Function":
            return Module("Relax", {"main": run_steps(self._expression(objects.root))}, objects.version)
        if objects.kind(objects.root) != "IRModule":
            raise ValueError(f"it holds a {objects.kind(objects.root)}, not a module")
        functions = {}
        for variable, at in objects.entries(objects.field(objects.root, "functions")):
            name = objects.name(variable)
            if objects.kind(at) == "PrimFunc":
                functions[name] = Expression(
                    "primitive", attributes={"text": primitive_lines(objects, at, name)}
                )
            elif objects.kind(at) == "Function":
                functions[name] = run_steps(self._expression(at))
        return Module("Relax", functions, objects.version)

    def listed_constants(self) -> dict[str, list[Expression]]:
        """Of a script's metadata."""
        objects = self._objects
        lists = {str(objects.data(key)): objects.items(at) for key, at in objects.entries(objects.root)}
        return {key: [run_steps(self._expression(at)) for at in listed] for key, listed in lists.items()}

    def _expression(self, at: int) -> Steps[Expression]:
        if at not in self._made:
            self._made[at] = None
            made = self._made[at] = yield from self._make(at)
            made.type = (
                made.weight.type if made.weight else self._objects.type(self._objects.field(at, *_TYPE))
            )
        if (found := self._made[at]) is None:
            raise ValueError(f"object {at} contains itself")
        return found

    def _all(self, places: list[int]) -> Steps[list[Expression]]:
        return each(map(self._expression, places))

    def _make(self, at: int) -> Steps[Expression]:
        objects = self._objects
        kind = objects.kind(at)

        def fields(*names: str) -> list[int]:
            return [objects.field(at, name) for name in names]

        match kind:
            case "Var" | "DataflowVar" if objects.kind(objects.field(at, *_TYPE)) != "PrimType":
                return Expression("var", objects.name(at))
            case "GlobalVar":
                return Expression("global", objects.name(at))
            case "Op":
                return Expression("operator", str(objects.data(at)))
            case "Constant" | "GenericConst" if (
                objects.kind(tensor := objects.field(at, "data", "value")) == "Tensor"
            ):
                return Expression("constant", weight=from_base64(objects.data(tensor)))
            case "Call" if objects.kind(objects.field(at, *_TYPE)) != "PrimType":
                parts = yield self._all([*fields("op"), *objects.items(at, "args")])
                return Expression(
                    "call", "", parts, attributes=objects.attributes(objects.field(at, "attrs"))
                )
            case "Tuple":
                return Expression("built in", kind, (yield self._all(objects.items(at, "fields"))))
            case "TupleGetItem":
                parts = yield self._all(fields("tuple_value"))
                return Expression("built in", kind, parts, attributes={"index": objects.field(at, "index")})
            case "If":
                return Expression("if", "", (yield self._all(fields("cond", "true_branch", "false_branch"))))
            case "Function":
                variables = yield self._all(objects.items(at, "params"))
                parts = yield self._all(fields("body"))
                return Expression(
                    "function", "", parts, variables, objects.attributes(objects.field(at, "attrs"))
                )
            case "SeqExpr":
                return (yield from self._block(at))
        setting = objects.name(at) if kind == "ExternFunc" else objects.setting(at)
        return Expression("setting", attributes={"value": setting})

    def _block(self, at: int) -> Steps[Expression]:
        objects, block = self._objects, Expression("block")
        for binding in (b for part in objects.items(at, "blocks") for b in objects.items(part, "bindings")):
            variable, value = yield self._all(
                [objects.field(binding, "var"), objects.field(binding, "value")]
            )
            block.variables.append(variable)
            is_cast = objects.kind(binding) == "MatchCast"
            block.parts.append(Expression("built in", "MatchCast", [value]) if is_cast else value)
        block.parts.append((yield self._expression(objects.field(at, "body"))))
        return block
