"""Gathering what is known of an engine.

The sources are, best first: TensorRT itself, trtexec's layer information, opscope's sidecar, and the header.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field, fields

from opscope.base.errors import OpscopeError
from opscope.base.source import Source, decode_text
from opscope.formats.format import ReadOptions
from opscope.formats.tensorrt import bindings, layer_info, sidecar
from opscope.formats.tensorrt.plan import Header, plan_start, read_header
from opscope.formats.tensorrt.records import EngineRecord, LayerRecord

Loader = Callable[[Source, int, ReadOptions], EngineRecord]
"""Loads an engine with TensorRT, given its file, where the plan starts in it, and the user's options."""

NEEDS_HOST_CODE = "it is version-compatible, and holds code that would run on this machine"
_LAYER_INFO_ENDING = r"([._-]?(layers?|layer_?info|graph))?\.json"
"""How the name of a file of layer information ends: `.layers.json`, `_graph.json`, or just `.json`."""
_TIMES_ENDING = r"[._-]?(profile|times)\.json"
_HEAD_BYTES = 2048
_STALE_AFTER_NS = 60 * 10**9
"""Layer information that is older than its engine by more than this is worth a warning."""


@dataclass(slots=True)
class Engine:
    """All that is known of an engine, and where from."""

    record: EngineRecord
    """The records of all sources, merged."""
    header: Header | None = None
    times: list[tuple[str, float]] = field(default_factory=list)
    """Each timed layer's name and mean time in milliseconds."""
    is_unfused: bool = False
    """Whether the layers are the network's, from before TensorRT optimized it."""
    load_error: str | None = None
    """Why TensorRT itself could not load it."""
    files: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def max_batch_size(self) -> int | None:
        """The first input's leading dimension; if that is dynamic, the largest that a profile allows."""
        record = self.record
        if record.implicit_batch is not None:
            return record.implicit_batch
        if not record.inputs:
            return None
        first = record.inputs[0]
        if not first.shape:
            return None
        if first.shape[0] >= 0:
            return first.shape[0]
        limits = [row.max[0] for row in record.profiles or () if row.input == first.name and row.max]
        return max(limits, default=None)


def gather_engine(source: Source, head: bytes, options: ReadOptions, load_live: Loader) -> Engine:
    """Read an engine or one of the JSON files about one, and the other such files that lie beside it."""
    engine = Engine(EngineRecord(""))
    if source.path:
        engine.files.append(source.path)
    text = decode_text(head)
    start = plan_start(source, head)
    records = []
    times_file = None
    if start is not None:
        records = _read_plan(engine, source, start, options, load_live)
    elif sidecar.is_sidecar(text):
        record, _ = sidecar.read_sidecar(source)
        records.append(record)
        engine.is_unfused = True
    elif layer_info.is_layer_times(text):
        times_file = source
        if layer_file := _find_layer_info(engine, source, options):
            records.append(layer_info.read_layer_info(layer_file))
    else:
        records.append(layer_info.read_layer_info(source))

    if times_file is None:
        times_file = _find_times(engine, source, options)
    if times_file is not None:
        engine.times = layer_info.read_layer_times(times_file)
        if engine.is_unfused or not _has_layers(records):
            # The times at least name the layers that the engine really runs.
            layers = [LayerRecord(name, "Layer") for name, _ in engine.times]
            records.insert(
                0, EngineRecord(f"the times in {os.path.basename(times_file.name)}", layers=layers)
            )
            engine.is_unfused = False
    engine.record = _merge_records(records)
    return engine


def _read_plan(
    engine: Engine, source: Source, start: int, options: ReadOptions, load_live: Loader
) -> list[EngineRecord]:
    """Read a serialized engine's header into `engine`, and return the records about it, best first."""
    engine.header = read_header(source, start)
    records = []
    if bindings.installed() is None:
        engine.load_error = "TensorRT is not installed"
    else:
        try:
            records.append(load_live(source, start, options))
        except OpscopeError as error:
            engine.load_error = str(error)
    if engine.load_error == NEEDS_HOST_CODE:
        engine.warnings.append("to load this engine, which runs its code, give `allow_host_code=True`")
    if path := options.get("load_runtime"):
        Source.of_file(path)  # a wrong path is an error, and not one more reason why it was not loaded
    if layer_file := _find_layer_info(engine, source, options):
        records.append(layer_info.read_layer_info(layer_file))
        if layer_file.modified_ns < source.modified_ns - _STALE_AFTER_NS:
            engine.warnings.append(f"{layer_file.name} is older than the engine, so it may describe another")
    if sidecar_record := _read_matching_sidecar(engine, source):
        engine.is_unfused = not _has_layers(records)
        records.append(sidecar_record)
    return records


def _has_layers(records: list[EngineRecord]) -> bool:
    return any(record.layers for record in records)


def _find_layer_info(engine: Engine, source: Source, options: ReadOptions) -> Source | None:
    path = options.get("layer_info")
    return _find_companion(engine, source, path, _LAYER_INFO_ENDING, layer_info.is_layer_info)


def _find_times(engine: Engine, source: Source, options: ReadOptions) -> Source | None:
    path = options.get("layer_times")
    return _find_companion(engine, source, path, _TIMES_ENDING, layer_info.is_layer_times)


def _find_companion(
    engine: Engine, source: Source, user_path: str | None, ending: str, accepts_head: Callable[[str], bool]
) -> Source | None:
    """The file that the user named, or else a fitting one beside the source. It joins the engine's files."""
    companion = None
    if user_path:
        companion = Source.of_file(user_path)
    elif source.path is not None:
        for path in _paths_with_same_stem(source.name, ending):
            candidate = Source.of_file(path)
            if accepts_head(decode_text(candidate.read(0, _HEAD_BYTES))):
                companion = candidate
                break
    if companion is not None and companion.path:
        engine.files.append(companion.path)
    return companion


def _paths_with_same_stem(path: str, ending: str) -> list[str]:
    """The files in a path's folder that share its name up to an ending, which is a regular expression."""
    folder, name = os.path.split(path)
    stems = {name, os.path.splitext(name)[0], re.sub(f"({_TIMES_ENDING}|{_LAYER_INFO_ENDING})$", "", name)}
    any_stem = "|".join(map(re.escape, stems))
    pattern = re.compile(f"({any_stem})({ending})", re.IGNORECASE)
    try:
        names = sorted(os.listdir(folder or "."))
    except OSError:
        return []
    paths = [os.path.join(folder, other) for other in names if pattern.fullmatch(other)]
    return list(filter(os.path.isfile, paths))


def _read_matching_sidecar(engine: Engine, source: Source) -> EngineRecord | None:
    """Read the engine's sidecar, if it has one. A damaged one, or another engine's, only gets a warning."""
    if not source.path:
        return None
    path = source.name + sidecar.SUFFIX
    if not os.path.isfile(path):
        path = source.path + sidecar.SUFFIX  # the name may be a link's
    if not os.path.isfile(path):
        return None
    try:
        record, engine_sha256 = sidecar.read_sidecar(Source.of_file(path))
    except OpscopeError as error:
        engine.warnings.append(str(error))
        return None
    if engine_sha256 != sidecar.sha256_of(source.chunks(0, source.size)):
        engine.warnings.append(f"{path} describes another engine, and is passed over")
        return None
    engine.files.append(path)
    return record


def _merge_records(records: list[EngineRecord]) -> EngineRecord:
    """Take each fact from the first record that has it. The result names the sources that were used."""
    fact_names = [fact.name for fact in fields(EngineRecord) if fact.name != "source"]
    merged = EngineRecord("")
    used_sources = []
    for record in records:
        is_used = False
        for name in fact_names:
            if getattr(merged, name) is None and getattr(record, name) is not None:
                setattr(merged, name, getattr(record, name))
                is_used = True
        if is_used:
            used_sources.append(record.source)
    merged.source = ", then ".join(used_sources) or "the header alone"
    return merged
