"""Recognising TVM's files and objects, and reading them with their parameters."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any

from opscope.base.errors import MALFORMED, OpscopeError, describe_malformed
from opscope.base.source import Source, decode_text
from opscope.formats.format import ReadOptions
from opscope.formats.graph_builder import DescribedDialect, add_weight
from opscope.formats.lazy_weights import FetchedWeight
from opscope.formats.tvm.arrays import PARAMS_MAGIC, read_params
from opscope.formats.tvm.executor_graph import executor_graph
from opscope.formats.tvm.expressions import Module
from opscope.formats.tvm.lowering import TvmDialect
from opscope.formats.tvm.relax.from_json import RelaxJson
from opscope.formats.tvm.relax.from_script import parse_script
from opscope.formats.tvm.relay.from_json import RelayJson
from opscope.formats.tvm.relay.from_text import parse_relay
from opscope.formats.tvm.relay.tokens import RelaySyntaxError
from opscope.graph.model import Graph, Model
from opscope.graph.weights import Weight

_JSON = re.compile(
    r'\s*\{.*?("root(_index)?"\s*:\s*\d|"type_key"|"op"\s*:\s*"(null|tvm_op)"|"arg_nodes")', re.DOTALL
)
_RELAY = re.compile(
    r"(\s|//[^\n]*|/\*.*?\*/)*+(#\[version|v0\.0\.\d|def\s+@|fn\s*[(\[]|free_var\s+%|let\s+%|(extern\s+)?type\s+\w+\s*[\[{\n])",
    re.DOTALL,
)
_SCRIPT = re.compile(
    r"^\s*(@(\w+\.)*(ir_module|function|prim_func)\b|metadata = tvm\.ir\.load_json)", re.MULTILINE
)


def sniff(source: Source, head: bytes) -> bool:
    text = decode_text(head)
    is_script = _SCRIPT.search(text) and re.search(r"tvm|\b[IRT]\.\w", text)
    return head.startswith(PARAMS_MAGIC) or bool(_JSON.match(text) or _RELAY.match(text) or is_script)


def read(source: Source, head: bytes, options: ReadOptions) -> Model:
    if head.startswith(PARAMS_MAGIC):
        model = _parameters_alone(source)
    else:
        parameters, files = _parameters(options.get("params") or _beside(source))
        text = decode_text(source.read(0, source.size))
        model = _checked(source.name, lambda: _from_text(text, parameters, [source.path, *files]))
    model.path, model.file_size = source.name if source.path else None, source.size
    return model


def read_object(live: object, options: ReadOptions) -> Model | None:
    """An IRModule, alone or in a pair with its parameters. TVM writes its JSON, and that is read."""
    module, given = live if isinstance(live, tuple) and len(live) == 2 else (live, None)
    if type(module).__name__ not in ("IRModule", "Function") or not type(module).__module__.startswith("tvm"):
        return None
    parameters, files = _parameters(given or options.get("params"))
    text = sys.modules["tvm"].ir.save_json(module)
    return _checked("the module", lambda: _from_text(text, parameters, files))


def _checked(name: str, make: Callable[[], Model]) -> Model:
    try:
        return make()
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
    except (*MALFORMED, MemoryError) as error:  # Python's parser raises the latter for deep nesting
        raise OpscopeError(
            f"{name} cannot be read as a TVM module: {describe_malformed(error) or 'it is too large'}"
        ) from None


def _from_text(text: str, parameters: dict[str, Weight], files: list[str | None]) -> Model:
    if not text.lstrip().startswith("{"):
        is_script = not _RELAY.match(text) and _SCRIPT.search(text)
        module = parse_script(text) if is_script else parse_relay(text)
        return _from_module(module, "TVMScript" if is_script else "text", parameters, files)
    parsed = json.loads(text)
    if "heads" in parsed:
        graph = executor_graph(parsed, DescribedDialect(files), parameters)
        return _with_leftovers(Model("tvm", graph, format_version="graph executor JSON"), parameters)
    return _from_module(
        (RelaxJson if "root_index" in parsed else RelayJson)(parsed).module(), "JSON", parameters, files
    )


def _from_module(module: Module, form: str, parameters: dict[str, Weight], files: list[str | None]) -> Model:
    if not module.functions:
        raise ValueError("it defines no function")
    dialect = TvmDialect(module, files)
    public = [name for name, function in module.functions.items() if function.kind == "function"]
    main = "main" if "main" in module.functions else (public or list(module.functions))[-1]
    if set(parameters) == {
        str(place) for place in range(len(parameters))
    }:  # by position, as Relax detaches them
        trailing = module.functions[main].variables[::-1][: len(parameters)][::-1]
        parameters = {variable.name: parameters[str(place)] for place, variable in enumerate(trailing)}
    for name, weight in parameters.items():
        weight.name = name
    graph = dialect.fill(dialect.graphs[main], parameters, is_main=True)
    graph.is_listed_only = False
    functions = [dialect.fill(dialect.graphs[name], {}) for name in sorted(module.functions) if name != main]
    model = Model("tvm", graph, functions, format_version=f"{module.language} {form}")
    model.producer = module.version and f"TVM {module.version}"
    constants = (node for inner in model.graphs() for node in inner.nodes if node.op == "Constant")
    if any(node.origin.literal is None for node in constants):
        model.unknown = frozenset({"weights"})
        model.warnings.append("the text was printed without its metadata, so its constants are unknown")
    return _with_leftovers(model, parameters)


def _with_leftovers(model: Model, parameters: Mapping[str, Weight]) -> Model:
    used = {value.name for value in model.graph.weights}
    if unused := [name for name in parameters if name not in used]:
        model.warnings.append(
            f"{len(unused):,} of the parameters are not the module's, such as '{unused[0]}'"
        )
    return model


def _beside(source: Source) -> str | None:
    """`model.params` for `model.relay` or `model.graph.json`."""
    stems = [
        source.name,
        os.path.splitext(source.name)[0],
        os.path.splitext(os.path.splitext(source.name)[0])[0],
    ]
    return next(filter(os.path.isfile, (f"{stem}.params" for stem in stems if source.path)), None)


def _parameters(given: Any) -> tuple[dict[str, Weight], list[str | None]]:
    if isinstance(given, str | os.PathLike):
        source = Source.of_file(os.fspath(given))
        weights = read_params(source)
        for weight in weights.values():
            weight.location = os.path.basename(source.name)
        return weights, [source.path]
    if not isinstance(given, Mapping | None):
        raise OpscopeError(f"params must be a path or a mapping by name, not {type(given).__name__}")
    listed = (given or {}).get("main")
    named = dict(enumerate(listed)) if isinstance(listed, list | tuple) else given or {}
    return {str(name): _live_weight(str(name), tensor) for name, tensor in named.items()}, []


def _live_weight(name: str, tensor: Any) -> Weight:
    if not hasattr(tensor, "shape") or not hasattr(tensor, "dtype"):
        raise OpscopeError(f"the parameter '{name}' is a {type(tensor).__name__}, not a tensor")
    array = getattr(tensor, "numpy", lambda: tensor)
    return FetchedWeight(name, str(tensor.dtype), map(int, tensor.shape), lambda: [array().reshape(-1)])


def _parameters_alone(source: Source) -> Model:
    graph = Graph("", DescribedDialect([source.path]), None)
    for weight in read_params(source).values():
        add_weight(graph, weight)
    return Model("tvm", graph, format_version="parameters", unknown=frozenset({"ends", "nodes"}))
