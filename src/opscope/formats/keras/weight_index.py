"""Finding each layer's weights among the datasets of an HDF5 file. A `group` is a path in that file."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from opscope.formats.keras.config import is_operation
from opscope.graph.weights import Weight

_WORD_BOUNDARY = re.compile(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])")
"""Where Keras puts an underscore in a class's name: `MaxPooling2D` becomes `max_pooling2d`."""


class WeightIndex:
    """The weights of a file by their paths. Each is handed out once."""

    def __init__(self, weights: Mapping[str, Weight], is_archive: bool) -> None:
        self._unclaimed = dict(weights)
        self._paths = sorted(weights)
        self._is_archive = is_archive

    def layer_groups(self, model_group: str, layers: Mapping[str, Any]) -> Iterator[str]:
        """The group of each of a model's layers, in order.

        A `.keras` archive names the groups by class and count, and an `.h5` file by the layers' names.
        """
        if self._is_archive:
            return self._archive_groups(model_group, layers)
        return (self._legacy_group(model_group, name) for name in layers)

    def claim(self, group: str, layer_name: str) -> list[Weight]:
        """Take the weights in a group, and name them for their layer. Those of the highest rank are first."""
        weights = [self._unclaimed.pop(path) for path in self._paths_in(group) if path in self._unclaimed]
        for weight in weights:
            relative_path = weight.name.removeprefix(group).replace("vars/", "").strip("/")
            if self._is_archive:
                weight.name = f"{layer_name}/{relative_path}"
            else:
                weight.name = relative_path.removesuffix(":0")
        weights.sort(key=lambda weight: -len(weight.shape))
        return weights

    def _archive_groups(self, model_group: str, layers: Mapping[str, Any]) -> Iterator[str]:
        counts: Counter[str] = Counter()
        for layer in layers.values():
            stem = _group_stem(layer)
            name = f"{stem}_{counts[stem]}" if counts[stem] else stem
            counts[stem] += 1

            group = f"{model_group}/layers/{name}".lstrip("/")
            alternative = f"{model_group}/_layer_checkpoint_dependencies/{name}".lstrip("/")
            if not self._paths_in(group) and self._paths_in(alternative):
                group = alternative
            yield group

    def _legacy_group(self, model_group: str, name: str) -> str:
        """The group of a layer in an `.h5` file."""
        group = f"{model_group}/{name}"
        if self._paths_in(group) or "/" not in model_group:
            return group
        # Below a nested model, a weight's path may repeat the names of the models around it.
        for path in self._paths_in(model_group):
            parent, separator, _ = path.partition(f"/{name}/")
            if separator:
                return f"{parent}/{name}"
        return group

    def _paths_in(self, group: str) -> list[str]:
        """The paths below a group, at any depth. For the root, all but the optimizer's."""
        if not group:
            return [path for path in self._paths if not path.startswith("optimizer")]
        start = bisect_left(self._paths, f"{group}/")
        end = bisect_left(self._paths, f"{group}0")  # "0" is the character after "/"
        return self._paths[start:end]


def _group_stem(layer: Any) -> str:
    """What an archive calls the first layer of this one's class."""
    if is_operation(layer):
        return "operation"
    class_name = str(layer["class_name"]).rpartition(">")[2]  # a custom one is `package>Class`
    return _WORD_BOUNDARY.sub("_", class_name).lower()
