"""The search for the fewest nodes that still fail."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import suppress

from opscope.analysis.cuts import cut_between
from opscope.analysis.names import unique_labels
from opscope.base.errors import OpscopeError, quote_names
from opscope.base.progress import Progress
from opscope.base.temporary import temporary_folder
from opscope.graph.model import Node
from opscope.onnx_edit.saving import save_draft
from opscope.runtime.data import Data, KnownValues
from opscope.runtime.inputs.npz import save_samples
from opscope.tools.reduce.result import Reduction
from opscope.tools.reduce.trials import Trial, TrialBuilder, UncuttableError, removable_nodes

Predicate = Callable[[str, list[dict[str, Data]]], bool]
"""Takes the path of a model and the samples for it, and returns whether the model fails."""


def inputs_path(model_path: str) -> str:
    """The file beside a model in which its inputs are saved."""
    return f"{os.path.splitext(model_path)[0]}.inputs.npz"


class Search:
    """Tests ever smaller parts of a model, and keeps the smallest one that fails saved at `path`."""

    def __init__(self, builder: TrialBuilder, fails: Predicate, path: str, progress: Progress) -> None:
        self._builder = builder
        self._runner = builder.runner
        self._fails = fails
        self._progress = progress
        self._result = Reduction(path, inputs_path(path))
        self._passing_sets: set[frozenset[Node]] = set()
        # The smallest failing trial so far, with its nodes, its known values and its saved external data.
        self._best: Trial | None = None
        self._nodes: list[Node] = []
        self._known: Sequence[KnownValues] = ()
        self._data_path: str | None = None

    def run(self, explain_pass: Callable[[], str]) -> Reduction:
        """Search until no node can go, or until Ctrl-C.

        Raises:
            OpscopeError: The whole model does not fail. `explain_pass` gives the end of the message.
        """
        result = self._result
        whole_model = self._builder.build_whole()
        result.source_node_count = len(self._runner.model.graph.nodes)
        try:
            if not self._test(whole_model):
                raise OpscopeError(
                    f"the whole model does not fail, so there is nothing to reduce{explain_pass()}"
                )
            self._try_static_shapes()
            self._shrink()
            while self._try_subgraphs():
                self._shrink()
        except KeyboardInterrupt:
            if self._best is None:
                raise
            result.interrupted = True
            self._save_as_best(self._best)  # the interrupt may have come in the middle of saving it
        assert self._best is not None
        if self._best.made_up_inputs:
            names = quote_names(self._best.made_up_inputs, 3)
            result.warnings.append(f"the back end cannot compute {names}, so those inputs are made up")
        result.nodes = unique_labels(self._runner.model, self._best.nodes)
        result.ops = [node.op for node in self._best.nodes]
        return result

    def _try_static_shapes(self) -> None:
        """Give the inputs the samples' sizes from here on, if the model still fails with those.

        Such a model needs no knowledge of its inputs, and its shape arithmetic can go.
        """
        changes_a_shape = self._builder.set_static_shapes(True)
        if changes_a_shape and not self._test(self._builder.build_whole()):
            self._builder.set_static_shapes(False)

    def _shrink(self) -> None:
        """Remove nodes: first from the end, then from the start, then anywhere."""
        self._bisect(keep_start=True)
        # The last node is likely to be the one that fails.
        if len(self._nodes) <= 1 or self._try_nodes(self._nodes[-1:]):
            return
        cut = cut_between((), self._nodes[-1].writes(), within=set(self._nodes))
        upstream = set(cut.nodes)
        self._try_nodes([node for node in self._nodes if node in upstream])
        self._bisect(keep_start=False)
        self._remove_chunks()

    def _bisect(self, keep_start: bool) -> None:
        """Find the fewest nodes from the start of the list, or from its end, that still fail."""
        nodes = self._nodes
        passing_count, failing_count = 0, len(nodes)
        while failing_count - passing_count > 1:
            count = (passing_count + failing_count) // 2
            kept = nodes[:count] if keep_start else nodes[-count:]
            if self._try_nodes(kept):
                failing_count = count
            else:
                passing_count = count

    def _remove_chunks(self) -> None:
        """Remove ever shorter runs of consecutive nodes, until no single node can go."""
        length = max(1, len(self._nodes) // 2)
        while True:
            count_before = len(self._nodes)
            start = 0
            while start < len(self._nodes):
                # After a removal, the next chunk has moved up to `start`.
                if not self._try_nodes(self._nodes[:start] + self._nodes[start + length :]):
                    start += length
            if length == 1 and len(self._nodes) == count_before:
                return
            length = max(1, min(length, len(self._nodes)) // 2)

    def _try_subgraphs(self) -> bool:
        """If only an If or a Loop is left, try each of its subgraphs alone. Returns whether one fails."""
        if len(self._nodes) != 1:
            return False
        for subgraph in self._nodes[0].subgraphs:
            with suppress(OpscopeError):
                known = self._known_inside_subgraph()
                if known and self._try_nodes(removable_nodes(subgraph.nodes), known):
                    return True
        return False

    def _known_inside_subgraph(self) -> list[KnownValues]:
        """What a subgraph of the one remaining node can read, for each sample that gets there."""
        control_node = self._nodes[0]
        if control_node.graph.dialect.is_branch(control_node):
            return list(self._known)  # a compiler also sees the branch that is not taken
        first_iterations = []
        for known in self._known:
            for _, known_in_body in self._runner.body_runs(control_node, known):
                first_iterations.append(known_in_body)
                break
        return first_iterations

    def _try_nodes(self, nodes: list[Node], known: Sequence[KnownValues] | None = None) -> bool:
        """Test a model of just these nodes, unless that was done before. Returns whether it is a new best."""
        node_set = frozenset(nodes)
        if not nodes or node_set in self._passing_sets or nodes == self._nodes:
            return False
        with suppress(UncuttableError):
            if self._test(self._builder.build_part(nodes, known or self._known)):
                return True
        self._passing_sets.add(node_set)
        return False

    def _test(self, trial: Trial) -> bool:
        """Whether the trial fails. If it does, it becomes the best."""
        result = self._result
        total = result.source_node_count
        remaining = len(self._nodes) or total
        self._progress(f"Run {result.runs + 1}: {remaining:,} nodes left", total - remaining, total)
        with temporary_folder() as folder:
            path = os.path.join(folder, "model.onnx")
            save_draft(trial.draft, path, external=False, force=False, inputs=())
            save_samples(inputs_path(path), trial.samples)
            result.runs += 1
            if not self._fails(path, trial.samples):
                return False
        self._save_as_best(trial)
        return True

    def _save_as_best(self, trial: Trial) -> None:
        """Make a trial the best, and save it at once, so that even a kill leaves the best model so far."""
        if self._best is not None and trial is not self._best:
            # A value that an earlier trial made up was simply known to this one.
            for name in self._best.made_up_inputs:
                if name in trial.samples[0] and name not in trial.made_up_inputs:
                    trial.made_up_inputs.append(name)
        self._best = trial
        self._nodes = trial.nodes
        self._known = trial.known
        saved = save_draft(trial.draft, self._result.path, external=False, force=True, inputs=())
        save_samples(self._result.inputs_path, trial.samples)
        if self._data_path and not saved.data_path:
            with suppress(OSError):
                os.unlink(self._data_path)
        self._data_path = saved.data_path
        self._result.file_size = saved.size + saved.data_size
