"""The search for the fewest nodes that still fail."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress

from opscope.analysis.cuts import cut_between
from opscope.analysis.names import unique_labels
from opscope.base.errors import OpscopeError, quoted
from opscope.base.progress import Progress
from opscope.graph.model import Graph, Node
from opscope.onnx_edit.saving import save_draft
from opscope.runtime.data import Data, KnownValues
from opscope.runtime.inputs.npz import save_samples
from opscope.tools.reduce.result import Reduction
from opscope.tools.reduce.trials import Cutter, Trial, UncuttableError, computing

Predicate = Callable[[str, list[dict[str, Data]]], bool]


def inputs_path(model_path: str) -> str:
    return f"{os.path.splitext(model_path)[0]}.inputs.npz"


class Search:
    def __init__(self, cutter: Cutter, fails: Predicate, path: str, progress: Progress) -> None:
        self._cutter, self._fails, self._progress = cutter, fails, progress
        self._result = Reduction(path, inputs_path(path))
        self._best: Trial | None = None
        self._passing: set[frozenset[Node]] = set()
        self._data_path: str | None = None
        self._nodes: list[Node] = []
        self._known: Sequence[KnownValues] = ()

    def run(self, why_not: Callable[[], str]) -> Reduction:
        result, whole = self._result, self._cutter.whole()
        result.source_node_count = len(self._cutter.runner.model.graph.nodes)
        try:
            if not self._test(whole):
                raise OpscopeError(f"the whole model does not fail, so there is nothing to reduce{why_not()}")
            # A model with fixed sizes needs no knowledge of its inputs, and its shape arithmetic can go.
            if self._cutter.fix_sizes(True) and not self._test(self._cutter.whole()):
                self._cutter.fix_sizes(False)
            self._shrink()
            while self._descend():
                self._shrink()
        except KeyboardInterrupt:
            if self._best is None:
                raise
            result.interrupted = True
            self._keep(self._best)  # it may have come in the middle of saving
        assert self._best is not None
        if invented := self._best.invented:
            result.warnings.append(
                f"the back end cannot compute {quoted(invented, 3)}, so those inputs are made up"
            )
        result.nodes = unique_labels(self._cutter.runner.model, self._best.nodes)
        result.ops = [node.op for node in self._best.nodes]
        return result

    def _shrink(self) -> None:
        nodes = self._nodes
        self._bisect(len(nodes), lambda count: nodes[:count])
        nodes = self._nodes
        if len(nodes) > 1 and not self._try(nodes[-1:]):
            needed = set(cut_between((), nodes[-1].writes(), set(nodes)).nodes)
            self._try([node for node in nodes if node in needed])
            nodes = self._nodes
            self._bisect(len(nodes), lambda count: nodes[-count:])
            self._drop_stretches()

    def _bisect(self, most: int, choose: Callable[[int], list[Node]]) -> None:
        passing = 0
        while most - passing > 1:
            middle = (passing + most) // 2
            passing, most = (passing, middle) if self._try(choose(middle)) else (middle, most)

    def _drop_stretches(self) -> None:
        """Ever shorter ones, until no single node can go."""
        length = max(1, len(self._nodes) // 2)
        while True:
            before, start = len(self._nodes), 0
            while start < len(self._nodes):
                start += 0 if self._try(self._nodes[:start] + self._nodes[start + length :]) else length
            if length == 1 and len(self._nodes) == before:
                return
            length = max(1, min(length, len(self._nodes)) // 2)

    def _descend(self) -> bool:
        """If one If or Loop is left, one of its bodies may do."""
        holder = self._nodes[0] if len(self._nodes) == 1 else None
        for body in holder.subgraphs if holder else ():
            with suppress(OpscopeError):
                entered = [bound for known in self._known if (bound := self._entry(body, known)) is not None]
                if entered and self._try(computing(body.nodes), entered):
                    return True
        return False

    def _entry(self, body: Graph, known: KnownValues) -> KnownValues | None:
        runner, holder = self._cutter.runner, self._nodes[0]
        if holder.graph.dialect.is_branch(holder):  # a compiler also sees the branch that is not taken
            return known
        return next((bound for _, bound in runner.entries(holder, known)), None)

    def _try(self, nodes: list[Node], known: Sequence[KnownValues] | None = None) -> bool:
        key = frozenset(nodes)
        if not nodes or key in self._passing or nodes == self._nodes:
            return False
        with suppress(UncuttableError):
            if self._test(self._cutter.part(nodes, known or self._known)):
                return True
        self._passing.add(key)
        return False

    def _test(self, trial: Trial) -> bool:
        result = self._result
        left = len(self._nodes) or result.source_node_count
        self._progress(
            f"Run {result.runs + 1}: {left:,} nodes left",
            result.source_node_count - left,
            result.source_node_count,
        )
        with tempfile.TemporaryDirectory(prefix="opscope-", ignore_cleanup_errors=True) as folder:
            path = save_draft(trial.draft, os.path.join(folder, "model.onnx"), False, False, ()).path
            save_samples(inputs_path(path), trial.samples)
            result.runs += 1
            if not self._fails(path, trial.samples):
                return False
        self._keep(trial)
        return True

    def _keep(self, trial: Trial) -> None:
        """At once, so that even a kill leaves the best model so far."""
        if self._best is not None and trial is not self._best:  # what was made up before is known now
            trial.invented.extend(
                name
                for name in self._best.invented
                if name in trial.samples[0] and name not in trial.invented
            )
        self._best, self._nodes, self._known = trial, trial.nodes, trial.known
        saved = save_draft(trial.draft, self._result.path, False, True, ())
        save_samples(self._result.inputs_path, trial.samples)
        if self._data_path and not saved.data_path:
            with suppress(OSError):
                os.unlink(self._data_path)
        self._data_path, self._result.file_size = saved.data_path, saved.size + saved.data_size
