"""TVMScript, through Python's `ast`. Nothing in it is executed."""

from __future__ import annotations

import ast
import json
import textwrap
import warnings
from collections import ChainMap
from typing import Any

from opscope.formats.lazy_weights import listed_weight
from opscope.formats.tvm.expressions import Expression, Module, dtype_name
from opscope.formats.tvm.relax.from_json import RelaxJson
from opscope.graph.types import UNKNOWN, Dim, ValueType, tuple_type

Names = ChainMap[str, Expression]

_SETTINGS = ("shape", "prim_value", "str", "dtype", "ExternFunc")
_RESULT_TYPES = ("out_ty", "out_sinfo", "ty_args", "sinfo_args")
_INFIX = {ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide"}


def parse_script(text: str) -> Module:
    """Raises SyntaxError."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tree = ast.parse(text)
    script = _Script(text.split("\n"), _metadata(tree))
    classes = [statement for statement in tree.body if isinstance(statement, ast.ClassDef)]
    definitions = [
        found for found in (classes[0] if classes else tree).body if isinstance(found, ast.FunctionDef)
    ]
    return Module(
        "Relax",
        {found.name: script.function(found, ChainMap()) for found in definitions if found.decorator_list},
    )


def _metadata(tree: ast.Module) -> dict[str, list[Expression]]:
    for statement in tree.body:
        match statement:
            case ast.Assign([ast.Name("metadata")], ast.Call(args=[ast.Constant(str(content))])):
                return RelaxJson(json.loads(content)).listed_constants()
    return {}


def _dotted(node: ast.expr) -> str:
    """`nn.relu` for `R.nn.relu`, without the module's alias."""
    return ast.unparse(node).partition(".")[2] if isinstance(node, ast.Attribute) else ""


def _setting(node: ast.expr) -> Any:
    match node:
        case ast.Constant(held):
            return held if isinstance(held, int | float | str | None) else str(held)
        case ast.UnaryOp(ast.USub(), ast.Constant(int(number) | float(number))):
            return -number
        case ast.List(items) | ast.Tuple(items):
            return [_setting(item) for item in items]
        case ast.Call(function, [only]) if _dotted(function).startswith((*_SETTINGS, "int", "float")):
            return _setting(only)
    return ast.unparse(node)


def _type(node: ast.expr | None) -> ValueType:
    match node:
        case ast.List([only]):
            return _type(only)
        case ast.List(parts) | ast.Call(ast.Attribute(attr="Tuple"), parts):
            return tuple_type(map(_type, parts))
        case ast.Call(ast.Attribute(attr="Tensor"), given, keywords):
            stated = dict(zip(("shape", "dtype"), map(_setting, given))) | {
                k.arg: _setting(k.value) for k in keywords
            }
            dims, rank = stated.get("shape"), stated.get("ndim")
            shape: tuple[Dim, ...] | None = (
                (None,) * rank if isinstance(rank, int) and 0 <= rank <= 64 else None
            )
            if isinstance(dims, list):
                shape = tuple(
                    d if isinstance(d, str) or (isinstance(d, int) and d >= 0) else None for d in dims
                )
            return ValueType(dtype_name(str(stated.get("dtype") or "")), shape)
        case ast.Call(ast.Attribute(attr=name)) | ast.Attribute(attr=name) if name != "Tensor":
            return ValueType("function" if name == "Callable" else name.lower(), kind="opaque")
    return UNKNOWN


def _refusal(node: ast.stmt | ast.expr, message: str) -> SyntaxError:
    return SyntaxError(message, ("", node.lineno, node.col_offset + 1, ""))


class _Script:
    def __init__(self, lines: list[str], metadata: dict[str, list[Expression]]) -> None:
        self._lines, self._metadata = lines, metadata
        self._absent: dict[tuple[str, int], Expression] = {}

    def function(self, definition: ast.FunctionDef, outer: Names) -> Expression:
        if any("prim_func" in ast.unparse(decorator) for decorator in definition.decorator_list):
            text = textwrap.dedent("\n".join(self._lines[definition.lineno - 1 : definition.end_lineno]))
            return Expression("primitive", attributes={"text": text.split("\n")})
        variables = [
            Expression("var", given.arg, type=_type(given.annotation)) for given in definition.args.args
        ]
        function = Expression("function", "", [], variables)
        block = Expression("block")
        self._statements(definition.body, outer.new_child({v.name: v for v in variables}), block, function)
        if len(block.parts) == len(block.variables):
            raise _refusal(definition, f"{definition.name} returns nothing")
        function.parts = [block]
        return function

    def _statements(
        self, statements: list[ast.stmt], names: Names, block: Expression, function: Expression
    ) -> None:
        def bind(name: str, value: Expression, stated: ValueType = UNKNOWN) -> None:
            names[name] = Expression("var", name, type=stated)
            block.variables.append(names[name])
            block.parts.append(value)

        for statement in statements:
            match statement:
                case ast.Expr(ast.Call(ast.Attribute(attr="func_attr"), [ast.Dict(keys, values)])):
                    function.attributes |= {
                        str(_setting(key)): _setting(held) for key, held in zip(keys, values) if key
                    }
                case ast.Expr(ast.Call(ast.Attribute(attr="output")) | ast.Constant()) | ast.Pass():
                    pass
                case ast.Expr(value):
                    bind("_", self._expression(value, names))
                case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(
                    ast.Name(name), _, ast.expr() as value
                ):
                    stated = _type(statement.annotation) if isinstance(statement, ast.AnnAssign) else UNKNOWN
                    found = self._expression(value, names)
                    # `cls = Module` and `n = T.int64()` only declare.
                    if found.kind != "setting" or stated != UNKNOWN:
                        bind(name, found, stated)
                case ast.With(_, body):
                    self._statements(body, names, block, function)
                case ast.FunctionDef(name):
                    bind(name, Expression("function"))
                    block.parts[-1] = self.function(statement, names)
                case ast.If(test, first, second):
                    branches = [
                        self._branch(body or [statement], names, function) for body in (first, second)
                    ]
                    result = branches[0].parts[-1]
                    bind(
                        result.name,
                        Expression("if", "", [self._expression(test, names), *branches]),
                        result.type,
                    )
                case ast.Return(ast.expr() as value):
                    block.parts.append(self._expression(value, names))
                    return
                case _:
                    raise _refusal(
                        statement, f"Relax has no such statement as this {type(statement).__name__}"
                    )

    def _branch(self, statements: list[ast.stmt], names: Names, function: Expression) -> Expression:
        """Its last binding is the result."""
        block = Expression("block")
        if isinstance(statements[-1], ast.If) and not statements[-1].orelse:
            raise _refusal(statements[-1], "an if needs an else")
        self._statements(statements, names.new_child(), block, function)
        if not block.variables or len(block.parts) > len(block.variables):
            raise _refusal(statements[-1], "a branch must end by binding its result")
        block.parts.append(block.variables[-1])
        return block

    def _expression(self, node: ast.expr, names: Names) -> Expression:
        match node:
            case ast.Name(name) if name in names:
                return names[name]
            case ast.Attribute(ast.Name("cls" | "Module"), name):
                return Expression("global", name)
            case ast.Tuple(items) | ast.List(items):
                return Expression("built in", "Tuple", [self._expression(item, names) for item in items])
            case ast.Subscript(
                ast.Subscript(ast.Name("metadata"), ast.Constant(str(key))), ast.Constant(int(number))
            ):
                listed = self._metadata.get(key, [])
                return (
                    listed[number]
                    if number < len(listed)
                    else self._absent.setdefault((key, number), Expression("constant"))
                )
            case ast.Subscript(whole, ast.Constant(int(index))):
                return Expression(
                    "built in", "TupleGetItem", [self._expression(whole, names)], attributes={"index": index}
                )
            case ast.BinOp(left, sign, right) if type(sign) in _INFIX:
                parts = [self._expression(side, names) for side in (left, right)]
                if any(part.kind != "setting" for part in parts):
                    return Expression(
                        "call", "", [Expression("operator", f"relax.{_INFIX[type(sign)]}"), *parts]
                    )
            case ast.Call() if (
                not ast.unparse(node.func).startswith("T.") and _dotted(node.func) not in _SETTINGS
            ):
                return self._call(node, names)
        return Expression("setting", attributes={"value": _setting(node)})

    def _call(self, node: ast.Call, names: Names) -> Expression:
        name, keywords = _dotted(node.func), {str(keyword.arg): keyword.value for keyword in node.keywords}
        if name == "const" and node.args:
            return _constant(*map(_setting, [*node.args, *keywords.values()][:2]))
        if name == "match_cast" and len(node.args) == 2:
            return Expression(
                "built in", "MatchCast", [self._expression(node.args[0], names)], type=_type(node.args[1])
            )
        if name == "tuple":
            return Expression("built in", "Tuple", [self._expression(item, names) for item in node.args])
        callee = self._expression(node.func, names)
        call = Expression(
            "call", "", [Expression("operator", f"relax.{name}") if callee.kind == "setting" else callee]
        )
        given = list(node.args)
        if name.startswith(("call_tir", "call_dps")) and len(given) > 2:
            keywords["out_ty"] = given.pop(2)
        call.parts += [self._expression(argument, names) for argument in given]
        for key, held in keywords.items():
            if key in _RESULT_TYPES:
                call.type = _type(held)
            elif isinstance(held, ast.Name) and held.id in names:
                call.parts.append(names[held.id])
            else:
                call.attributes[key] = _setting(held)
        return call


def _constant(held: Any, dtype: Any = None) -> Expression:
    shape, elements = [], [held]
    while elements and all(isinstance(item, list) for item in elements):
        shape.append(len(elements[0]))
        elements = [inner for item in elements for inner in item]
    stated = str(dtype or ("float32" if any(isinstance(item, float) for item in elements) else "int32"))
    weight = listed_weight("", stated, shape, elements)
    return Expression("constant", type=weight.type, weight=weight)
