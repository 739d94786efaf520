"""Parsing TVMScript, through Python's `ast`. Nothing in it is executed."""

from __future__ import annotations

import ast
import json
import textwrap
import warnings
from collections import ChainMap
from typing import Any, NamedTuple

from opscope.formats.lazy_weights import weight_from_list
from opscope.formats.tvm.expressions import FUNCTION_TYPE, Expression, Module, dtype_name, tuple_get_item
from opscope.formats.tvm.relax.from_json import RelaxJsonParser
from opscope.formats.tvm.relax.objects import MAX_RANK, as_dim
from opscope.graph.types import UNKNOWN, ValueType, tuple_type

Names = ChainMap[str, Expression]
"""The variables that are in scope."""

_IMMEDIATE_CONSTRUCTORS = ("shape", "prim_value", "str", "dtype", "ExternFunc")
"""The functions, such as `R.shape`, that wrap a literal and are no operators."""
_LITERAL_WRAPPERS = (*_IMMEDIATE_CONSTRUCTORS, "int", "float")
"""How the names of those start, and of `T.int64` and the like."""
_RESULT_TYPE_KEYWORDS = ("out_ty", "out_sinfo", "ty_args", "sinfo_args")
_INFIX_OPERATORS = {
    ast.Add: "relax.add",
    ast.Sub: "relax.subtract",
    ast.Mult: "relax.multiply",
    ast.Div: "relax.divide",
}


def parse_script(text: str) -> Module:
    """Parse the decorated functions of the script's first class, or else of its top level.

    Raises SyntaxError.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tree = ast.parse(text)
    parser = _ScriptParser(text.split("\n"), _parse_metadata(tree))
    container = next((statement for statement in tree.body if isinstance(statement, ast.ClassDef)), tree)
    functions = {}
    for statement in container.body:
        if isinstance(statement, ast.FunctionDef) and statement.decorator_list:
            functions[statement.name] = parser.parse_function(statement, ChainMap())
    return Module("Relax", functions)


class _Scope(NamedTuple):
    """A block that is being parsed, with the names that it sees and the function that it is in."""

    names: Names
    block: Expression
    function: Expression

    def bind(self, name: str, value: Expression, declared_type: ValueType = UNKNOWN) -> None:
        """Add a binding to the block, and bring its variable into scope."""
        variable = Expression("var", name, type=declared_type)
        self.names[name] = variable
        self.block.variables.append(variable)
        self.block.children.append(value)


class _ScriptParser:
    """Turns Python's syntax trees into expressions."""

    def __init__(self, lines: list[str], metadata: dict[str, list[Expression]]) -> None:
        self._lines = lines
        self._metadata = metadata
        self._missing_constants: dict[tuple[str, int], Expression] = {}

    def parse_function(self, definition: ast.FunctionDef, outer_names: Names) -> Expression:
        """Parse a function of Relax. Of a PrimFunc, only the text is kept."""
        if any("prim_func" in ast.unparse(decorator) for decorator in definition.decorator_list):
            text = textwrap.dedent("\n".join(self._lines[definition.lineno - 1 : definition.end_lineno]))
            return Expression("prim_func", attributes={"text": text.split("\n")})

        variables = [
            Expression("var", parameter.arg, type=_parse_type(parameter.annotation))
            for parameter in definition.args.args
        ]
        block = Expression("block")
        function = Expression("function", children=[block], variables=variables)
        names = outer_names.new_child({variable.name: variable for variable in variables})
        self._parse_statements(definition.body, _Scope(names, block, function))
        if not _has_result(block):
            raise _syntax_error(definition, f"{definition.name} returns nothing")
        return function

    def _parse_statements(self, statements: list[ast.stmt], scope: _Scope) -> None:
        names = scope.names
        for statement in statements:
            match statement:
                case ast.Expr(ast.Call(ast.Attribute(attr="func_attr"), [ast.Dict(keys, values)])):
                    scope.function.attributes |= {
                        str(_parse_literal(key)): _parse_literal(value)
                        for key, value in zip(keys, values)
                        if key is not None
                    }
                case ast.Expr(ast.Call(ast.Attribute(attr="output")) | ast.Constant()) | ast.Pass():
                    pass
                case ast.Expr(value):
                    scope.bind("_", self._parse_expression(value, names))
                case ast.Assign([ast.Name(name)], value):
                    self._parse_assignment(name, value, UNKNOWN, scope)
                case ast.AnnAssign(ast.Name(name), annotation, ast.expr() as value):
                    self._parse_assignment(name, value, _parse_type(annotation), scope)
                case ast.With(_, body):
                    self._parse_statements(body, scope)
                case ast.FunctionDef(name):
                    scope.bind(name, Expression("function"))  # first, since it may call itself
                    scope.block.children[-1] = self.parse_function(statement, names)
                case ast.If():
                    self._parse_if(statement, scope)
                case ast.Return(ast.expr() as value):
                    scope.block.children.append(self._parse_expression(value, names))
                    return
                case _:
                    kind = type(statement).__name__
                    raise _syntax_error(statement, f"Relax has no such statement as this {kind}")

    def _parse_assignment(self, name: str, value: ast.expr, declared_type: ValueType, scope: _Scope) -> None:
        expression = self._parse_expression(value, scope.names)
        # `cls = Module` and `n = T.int64()` only declare.
        if expression.kind != "immediate" or declared_type != UNKNOWN:
            scope.bind(name, expression, declared_type)

    def _parse_if(self, statement: ast.If, scope: _Scope) -> None:
        """Parse an if, and bind its result to the name that its first branch binds last."""
        then_branch = self._parse_branch(statement.body, scope)
        _check_has_else(statement)
        else_branch = self._parse_branch(statement.orelse, scope)
        condition = self._parse_expression(statement.test, scope.names)
        result = then_branch.children[-1]
        scope.bind(result.name, Expression("if", children=[condition, then_branch, else_branch]), result.type)

    def _parse_branch(self, statements: list[ast.stmt], outer: _Scope) -> Expression:
        """Parse a branch of an if. Its last binding is its result."""
        last = statements[-1]
        if isinstance(last, ast.If):
            _check_has_else(last)
        block = Expression("block")
        self._parse_statements(statements, _Scope(outer.names.new_child(), block, outer.function))
        if not block.variables or _has_result(block):
            raise _syntax_error(last, "a branch must end by binding its result")
        block.children.append(block.variables[-1])
        return block

    def _parse_expression(self, node: ast.expr, names: Names) -> Expression:
        """Parse an expression of Relax. Anything else, such as arithmetic on sizes, is an immediate."""
        match node:
            case ast.Name(name) if name in names:
                return names[name]
            case ast.Attribute(ast.Name("cls" | "Module"), name):
                return Expression("global", name)
            case ast.Tuple(items) | ast.List(items):
                return Expression("builtin", "Tuple", [self._parse_expression(item, names) for item in items])
            case ast.Subscript(
                ast.Subscript(ast.Name("metadata"), ast.Constant(str(key))), ast.Constant(int(index))
            ):
                return self._look_up_constant(key, index)
            case ast.Subscript(tuple_value, ast.Constant(int(index))):
                return tuple_get_item(self._parse_expression(tuple_value, names), index)
            case ast.BinOp(left, symbol, right) if type(symbol) in _INFIX_OPERATORS:
                operands = [self._parse_expression(operand, names) for operand in (left, right)]
                if any(operand.kind != "immediate" for operand in operands):
                    operator = Expression("operator", _INFIX_OPERATORS[type(symbol)])
                    return Expression("call", children=[operator, *operands])
            case ast.Call(function):
                is_tensor_ir = ast.unparse(function).startswith("T.")
                if not is_tensor_ir and _name_without_alias(function) not in _IMMEDIATE_CONSTRUCTORS:
                    return self._parse_call(node, names)
        return Expression("immediate", attributes={"value": _parse_literal(node)})

    def _look_up_constant(self, key: str, index: int) -> Expression:
        """The constant `metadata[key][index]`. It has no weight if the script was printed without that."""
        constants = self._metadata.get(key, [])
        if index < len(constants):
            return constants[index]
        return self._missing_constants.setdefault((key, index), Expression("constant"))

    def _parse_call(self, node: ast.Call, names: Names) -> Expression:
        name = _name_without_alias(node.func)
        arguments = list(node.args)
        keywords = {str(keyword.arg): keyword.value for keyword in node.keywords}
        if name == "const" and arguments:
            value_and_dtype = [*arguments, *keywords.values()][:2]
            return _make_constant(*map(_parse_literal, value_and_dtype))
        if name == "match_cast" and len(arguments) == 2:
            operand = self._parse_expression(arguments[0], names)
            return Expression("builtin", "MatchCast", [operand], type=_parse_type(arguments[1]))
        if name == "tuple":
            return Expression("builtin", "Tuple", [self._parse_expression(item, names) for item in arguments])

        callee = self._parse_expression(node.func, names)
        if callee.kind == "immediate":
            callee = Expression("operator", f"relax.{name}")
        if name.startswith(("call_tir", "call_dps")) and len(arguments) > 2:
            keywords["out_ty"] = arguments.pop(2)  # after the function and the tuple of its operands
        call = Expression("call", children=[callee])
        call.children += [self._parse_expression(argument, names) for argument in arguments]
        for keyword, value in keywords.items():
            if keyword in _RESULT_TYPE_KEYWORDS:
                call.type = _parse_type(value)
            elif isinstance(value, ast.Name) and value.id in names:
                call.children.append(names[value.id])
            else:
                call.attributes[keyword] = _parse_literal(value)
        return call


def _parse_metadata(tree: ast.Module) -> dict[str, list[Expression]]:
    """The constants in the script's `metadata = tvm.ir.load_json("…")`, if it has that."""
    for statement in tree.body:
        match statement:
            case ast.Assign([ast.Name("metadata")], ast.Call(args=[ast.Constant(str(content))])):
                return RelaxJsonParser(json.loads(content)).parse_constants()
    return {}


def _name_without_alias(node: ast.expr) -> str:
    """`nn.relu` for `R.nn.relu`. Empty for anything but a dotted name."""
    if not isinstance(node, ast.Attribute):
        return ""
    return ast.unparse(node).partition(".")[2]


def _parse_literal(node: ast.expr) -> Any:
    """A number, string, None or list as a Python value. Any other expression is its text."""
    match node:
        case ast.Constant(value):
            if isinstance(value, int | float | str | None):
                return value
            return str(value)
        case ast.UnaryOp(ast.USub(), ast.Constant(int(number) | float(number))):
            return -number
        case ast.List(items) | ast.Tuple(items):
            return [_parse_literal(item) for item in items]
        case ast.Call(function, [argument]) if _name_without_alias(function).startswith(_LITERAL_WRAPPERS):
            return _parse_literal(argument)
    return ast.unparse(node)


def _parse_type(node: ast.expr | None) -> ValueType:
    """The type that an annotation stands for, or a list of them, as a call's `out_ty` may be."""
    match node:
        case ast.List([only_item]):
            return _parse_type(only_item)
        case ast.List(items) | ast.Call(ast.Attribute(attr="Tuple"), items):
            return tuple_type(map(_parse_type, items))
        case ast.Call(ast.Attribute(attr="Tensor")):
            return _parse_tensor_type(node)
        case ast.Call(ast.Attribute(attr=name)) | ast.Attribute(attr=name) if name != "Tensor":
            if name == "Callable":
                return FUNCTION_TYPE
            return ValueType(name.lower(), kind="opaque")
    return UNKNOWN


def _parse_tensor_type(call: ast.Call) -> ValueType:
    """Parse `R.Tensor(shape, dtype, ndim=…)`."""
    arguments: dict[str | None, Any] = dict(zip(("shape", "dtype"), map(_parse_literal, call.args)))
    for keyword in call.keywords:
        arguments[keyword.arg] = _parse_literal(keyword.value)
    dims = arguments.get("shape")
    rank = arguments.get("ndim")
    shape = None
    if isinstance(dims, list):
        shape = tuple(map(as_dim, dims))
    elif isinstance(rank, int) and 0 <= rank <= MAX_RANK:
        shape = (None,) * rank
    return ValueType(dtype_name(str(arguments.get("dtype") or "")), shape)


def _make_constant(value: Any, dtype: Any = None) -> Expression:
    """The constant `R.const(value, dtype)`, whose value is a number or nested lists of them."""
    shape = []
    elements = [value]
    while elements and all(isinstance(element, list) for element in elements):
        shape.append(len(elements[0]))
        elements = [element for row in elements for element in row]
    if not dtype:
        has_floats = any(isinstance(element, float) for element in elements)
        dtype = "float32" if has_floats else "int32"
    weight = weight_from_list("", str(dtype), shape, elements)
    return Expression("constant", type=weight.type, weight=weight)


def _has_result(block: Expression) -> bool:
    """Whether a `return` has given the block a result, beyond its bindings."""
    return len(block.children) > len(block.variables)


def _check_has_else(statement: ast.If) -> None:
    if not statement.orelse:
        raise _syntax_error(statement, "an if needs an else")


def _syntax_error(node: ast.stmt, message: str) -> SyntaxError:
    return SyntaxError(message, ("", node.lineno, node.col_offset + 1, ""))
