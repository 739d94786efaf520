"""Gathering what is known of an engine from its sources, best first."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace

from opscope.base.errors import OpscopeError
from opscope.base.source import Source, decode_text
from opscope.formats.format import ReadOptions
from opscope.formats.tensorrt import bindings, layer_info, sidecar
from opscope.formats.tensorrt.plan import Header, plan_start, read_header
from opscope.formats.tensorrt.records import EngineRecord, LayerRecord

Loader = Callable[[Source, int, Sequence[str]], EngineRecord]

_LAYERS = r"([._-]?(layers?|layer_?info|graph))?\.json"
_TIMES = r"[._-]?(profile|times)\.json"
_HEAD = 2048


@dataclass(slots=True)
class Engine:
    known: EngineRecord
    header: Header | None = None
    times: list[tuple[str, float]] = field(default_factory=list)
    is_unfused: bool = False
    """Whether the layers are the network's, from before TensorRT optimized it."""
    not_loaded: str | None = None
    """Why TensorRT itself could not be asked."""
    files: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def max_batch_size(self) -> int | None:
        """The first input's leading dimension; if that is dynamic, the most that a profile allows."""
        known = self.known
        if known.implicit_batch is not None or not known.inputs or not known.inputs[0].shape:
            return known.implicit_batch
        first = known.inputs[0]
        allowed = [row.max[0] for row in known.profiles or () if row.input == first.name and row.max]
        return max(allowed, default=None) if known.inputs[0].shape[0] < 0 else known.inputs[0].shape[0]


def is_sidecar(head: str) -> bool:
    return re.match(rf'\s*\{{\s*"{sidecar.KEY}"', head) is not None


def gather(source: Source, head: bytes, options: ReadOptions, load_live: Loader) -> Engine:
    """`source` is an engine or one of the JSON files about one."""
    engine = Engine(EngineRecord(""), files=[source.path] if source.path else [])
    text, start = decode_text(head), plan_start(source, head)
    is_times = start is None and layer_info.is_layer_times(text)
    records = []
    if start is not None:
        engine.header = read_header(source, start)
        records += _live(source, start, options, load_live, engine)
    if start is None and is_sidecar(text):
        records.append(sidecar.read_sidecar(source)[0])
        engine.is_unfused = True
    elif start is None and not is_times:
        records.append(layer_info.read_layer_info(source))
    elif beside := _find(source, options.get("layer_info"), _LAYERS, layer_info.is_layer_info, engine):
        records.append(layer_info.read_layer_info(beside))
        if start is not None and beside.modified_ns < source.modified_ns - 60 * 10**9:
            engine.notes.append(f"{beside.name} is older than the engine, so it may describe another")
    if start is not None and (own := _own_record(source, engine)):
        engine.is_unfused = not any(record.layers for record in records)
        records.append(own)
    if (
        times := source
        if is_times
        else _find(source, options.get("layer_times"), _TIMES, layer_info.is_layer_times, engine)
    ):
        engine.times = layer_info.read_layer_times(times)
        if not any(record.layers for record in records) or engine.is_unfused:
            records.insert(
                0,
                EngineRecord(
                    f"the times in {os.path.basename(times.name)}",
                    layers=[LayerRecord(name, "Layer") for name, _ in engine.times],
                ),
            )
            engine.is_unfused = False
    engine.known = _merged(records)
    return engine


def _live(
    source: Source, start: int, options: ReadOptions, load: Loader, engine: Engine
) -> list[EngineRecord]:
    if bindings.installed() is None:
        engine.not_loaded = "TensorRT is not installed"
        return []
    try:
        return [load(source, start, options.get("plugins", ()))]
    except OpscopeError as error:
        engine.not_loaded = str(error)
        return []


def _find(
    source: Source, named: str | None, ending: str, fits: Callable[[str], bool], engine: Engine
) -> Source | None:
    """The named file, or one beside the source that shares its name up to an ending."""
    found = Source.of_file(named) if named else None
    if found is None and source.path is not None:
        folder, name = os.path.split(source.name)
        stems = {name, os.path.splitext(name)[0], re.sub(f"({_TIMES}|{_LAYERS})$", "", name)}
        pattern = re.compile(f"({'|'.join(map(re.escape, stems))})({ending})", re.IGNORECASE)
        try:
            paths = [
                os.path.join(folder, other)
                for other in sorted(os.listdir(folder or "."))
                if pattern.fullmatch(other)
            ]
        except OSError:
            paths = []
        files = (Source.of_file(path) for path in paths if os.path.isfile(path))
        found = next((file for file in files if fits(decode_text(file.read(0, _HEAD)))), None)
    engine.files += [found.path] if found and found.path else []
    return found


def _own_record(source: Source, engine: Engine) -> EngineRecord | None:
    paths = (f"{path}{sidecar.SUFFIX}" for path in (source.name, source.path) if source.path)
    if (path := next(filter(os.path.isfile, paths), None)) is None:
        return None
    try:
        record, sha256 = sidecar.read_sidecar(Source.of_file(path))
    except OpscopeError as error:
        engine.notes.append(str(error))
        return None
    if sha256 != sidecar.sha256_of(source.chunks(0, source.size)):
        engine.notes.append(f"{path} describes another engine, and is passed over")
        return None
    engine.files.append(path)
    return record


def _merged(records: list[EngineRecord]) -> EngineRecord:
    """Each fact from the best source that has it. The result names the sources that were used."""
    merged, used = EngineRecord(""), []
    for record in records:
        gained = {
            part.name: held
            for part in fields(record)[1:]
            if getattr(merged, part.name) is None and (held := getattr(record, part.name)) is not None
        }
        merged = replace(merged, **gained)
        used += [record.source] * bool(gained)
    return replace(merged, source=", then ".join(used) or "the header alone")
