"""Recognising TVM's files and objects, and reading them with their parameters."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from opscope.base.errors import MALFORMED_ERRORS, OpscopeError, describe_malformed
from opscope.base.source import Source, decode_text
from opscope.formats.format import ReadOptions
from opscope.formats.graph_builder import DescribedDialect, add_weight
from opscope.formats.tvm.arrays import PARAMS_MAGIC, read_params
from opscope.formats.tvm.dialect import TvmDialect
from opscope.formats.tvm.executor_graph import read_executor_graph
from opscope.formats.tvm.expressions import Module
from opscope.formats.tvm.parameters import find_params_file, load_parameters, name_positional_parameters
from opscope.formats.tvm.relax.from_json import RelaxJsonParser
from opscope.formats.tvm.relax.from_script import parse_script
from opscope.formats.tvm.relay.from_json import RelayJsonParser
from opscope.formats.tvm.relay.from_text import parse_relay
from opscope.formats.tvm.relay.tokens import RelaySyntaxError
from opscope.graph.model import Graph, Model
from opscope.graph.weights import Weight

_JSON = re.compile(
    r'\s*\{.*?("root(_index)?"\s*:\s*\d|"type_key"|"op"\s*:\s*"(null|tvm_op)"|"arg_nodes")', re.DOTALL
)
"""A JSON object with a key that `save_json` or the graph executor writes."""
_RELAY = re.compile(
    r"(\s|//[^\n]*|/\*.*?\*/)*+"
    r"(#\[version|v0\.0\.\d|def\s+@|fn\s*[(\[]|free_var\s+%|let\s+%|(extern\s+)?type\s+\w+\s*[\[{\n])",
    re.DOTALL,
)
"""Any comments, and then a version header, a function, a variable or a type's definition."""
_SCRIPT = re.compile(
    r"^\s*(@(\w+\.)*(ir_module|function|prim_func)\b|metadata = tvm\.ir\.load_json)", re.MULTILINE
)
"""A line with one of TVMScript's decorators, or with its metadata."""
_MENTIONS_TVM = re.compile(r"tvm|\b[IRT]\.\w")
"""The package or the aliases of its dialects. Other Python code has `@function` decorators too."""


def sniff(source: Source, head: bytes) -> bool:
    """Whether the file starts like any of TVM's formats."""
    text = decode_text(head)
    if head.startswith(PARAMS_MAGIC) or _JSON.match(text) or _RELAY.match(text):
        return True
    return bool(_SCRIPT.search(text) and _MENTIONS_TVM.search(text))


def read(source: Source, head: bytes, options: ReadOptions) -> Model:
    """Read a module or an executor's graph with its parameters, or a `.params` file by itself."""
    if head.startswith(PARAMS_MAGIC):
        model = _model_from_params(source)
    else:
        parameters, params_files = load_parameters(options.get("params") or find_params_file(source))
        text = decode_text(source.read(0, source.size))
        with _reporting_parse_errors(source.name):
            model = _model_from_text(text, parameters, [source.path, *params_files])
    if source.path:
        model.path = source.name
    model.file_size = source.size
    return model


def read_object(live: object, options: ReadOptions) -> Model | None:
    """Read an IRModule, alone or in a pair with its parameters. TVM writes its JSON, and that is read."""
    module, params = live, None
    if isinstance(live, tuple) and len(live) in (2, 3):  # `export_tvm` may add its external modules
        module, params = live[:2]
    if type(module).__name__ not in ("IRModule", "Function") or not type(module).__module__.startswith("tvm"):
        return None
    parameters, params_files = load_parameters(params or options.get("params"))
    text = sys.modules["tvm"].ir.save_json(module)
    with _reporting_parse_errors("the module"):
        return _model_from_text(text, parameters, params_files)


@contextmanager
def _reporting_parse_errors(name: str) -> Iterator[None]:
    """Turn what the parsers raise for bad input into an OpscopeError that names the input."""
    try:
        yield
    except RelaySyntaxError as error:
        raise OpscopeError(f"{name} is not valid Relay: {error}") from None
    except SyntaxError as error:
        raise OpscopeError(
            f"{name} is not valid TVMScript: line {error.lineno}, column {error.offset}: {error.msg}"
        ) from None
    except json.JSONDecodeError as error:
        raise OpscopeError(
            f"{name} is not valid JSON: line {error.lineno}, column {error.colno}: {error.msg}"
        ) from None
    except (*MALFORMED_ERRORS, MemoryError) as error:  # Python's parser raises the latter for deep nesting
        raise OpscopeError(
            f"{name} cannot be read as a TVM module: {describe_malformed(error) or 'it is too large'}"
        ) from None


def _model_from_text(text: str, parameters: dict[str, Weight], files: list[str | None]) -> Model:
    """Read JSON, TVMScript or Relay's text, whichever it is."""
    if text.lstrip().startswith("{"):
        return _model_from_json(text, parameters, files)
    if not _RELAY.match(text) and _SCRIPT.search(text):
        return _model_from_module(parse_script(text), "TVMScript", parameters, files)
    return _model_from_module(parse_relay(text), "text", parameters, files)


def _model_from_json(text: str, parameters: dict[str, Weight], files: list[str | None]) -> Model:
    document = json.loads(text)
    if "heads" in document:
        graph = read_executor_graph(document, DescribedDialect(files), parameters)
        model = Model("tvm", graph, format_version="graph executor JSON")
        _warn_of_unused_parameters(model, parameters)
        return model
    if "root_index" in document:
        module = RelaxJsonParser(document).parse_module()
    else:
        module = RelayJsonParser(document).parse_module()
    return _model_from_module(module, "JSON", parameters, files)


def _model_from_module(
    module: Module, syntax: str, parameters: dict[str, Weight], files: list[str | None]
) -> Model:
    main_name = _main_function_name(module)
    parameters = name_positional_parameters(parameters, module.functions[main_name])
    for name, weight in parameters.items():
        weight.name = name

    dialect = TvmDialect(module, files)
    graph = dialect.build_main_graph(main_name, parameters)
    functions = [dialect.build_function(name) for name in sorted(module.functions) if name != main_name]
    model = Model("tvm", graph, functions, format_version=f"{module.language} {syntax}")
    if module.version:
        model.producer = f"TVM {module.version}"
    if _has_unknown_constants(model):
        model.unknown = frozenset({"weights"})
        model.warnings.append("the text was printed without its metadata, so its constants are unknown")
    _warn_of_unused_parameters(model, parameters)
    return model


def _main_function_name(module: Module) -> str:
    """`main` if there is one, or else the last function. A PrimFunc is taken only for want of another."""
    if not module.functions:
        raise ValueError("it defines no function")
    if "main" in module.functions:
        return "main"
    for name, function in reversed(module.functions.items()):
        if function.kind == "function" and name != "_initialize_effect":  # `export_tvm` adds that
            return name
    return list(module.functions)[-1]


def _has_unknown_constants(model: Model) -> bool:
    constants = (node for graph in model.graphs() for node in graph.nodes if node.op == "Constant")
    return any(node.origin.literal is None for node in constants)


def _warn_of_unused_parameters(model: Model, parameters: Mapping[str, Weight]) -> None:
    used = {value.name for value in model.graph.weights}
    unused = [name for name in parameters if used.isdisjoint([name, name.replace(".", "_")])]
    if unused:
        model.warnings.append(
            f"{len(unused):,} of the parameters are not the module's, such as '{unused[0]}'"
        )


def _model_from_params(source: Source) -> Model:
    """A model that has only weights."""
    graph = Graph("", DescribedDialect([source.path]), None)
    for weight in read_params(source).values():
        add_weight(graph, weight)
    return Model(
        "tvm", graph, format_version="parameters", unknown=frozenset({"inputs_and_outputs", "nodes"})
    )
