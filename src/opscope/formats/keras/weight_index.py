"""Finding each layer's weights among the datasets of an HDF5 file. A `group` is a path in that file."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from opscope.formats.keras.config import is_operation, layer_name
from opscope.graph.weights import Weight

_WORD_BOUNDARY = re.compile(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])")
"""Where Keras puts an underscore in a class's name: `MaxPooling2D` becomes `max_pooling2d`."""


class WeightIndex:
    """The weights of a file by their paths. Each is handed out once."""

    def __init__(self, weights: Mapping[str, Weight], is_archive: bool) -> None:
        self._unclaimed = dict(weights)
        self._paths = sorted(weights)
        self._is_archive = is_archive
        self._claimed: dict[str, list[tuple[Any, list[Weight]]]] = {}
        """The configuration and the weights of the layers of each name."""

    def layer_groups(self, model_group: str, layers: Sequence[Any]) -> dict[str, str]:
        """The group of each of a model's layers, by its name. A Sequential may list a layer twice.

        A `.keras` archive names the groups by class and count, and an `.h5` file by the layers' names.
        """
        names = list(map(layer_name, layers))
        if not self._is_archive:
            return {name: self._legacy_group(model_group, name) for name in names}
        groups: dict[str, str] = {}
        for name, group in zip(names, self._archive_groups(model_group, layers)):
            groups.setdefault(name, group)
        return groups

    def claim(self, group: str, name: str, config: Any) -> list[Weight]:
        """Take the weights in a group, and name them for their layer. Those of the highest rank are first.

        A layer that several nested models share gets them only in the first, as an archive has it.
        """
        weights = [self._unclaimed.pop(path) for path in self._paths_in(group) if path in self._unclaimed]
        for weight in weights:
            relative_path = weight.name.removeprefix(group).replace("vars/", "").strip("/")
            if self._is_archive:
                weight.name = f"{name}/{relative_path}"
            else:
                weight.name = relative_path.removesuffix(":0")
        weights.sort(key=lambda weight: -len(weight.shape))
        namesakes = self._claimed.setdefault(str(config.get("name", name)), [])
        if not self._is_archive and any(
            config == other and _are_copies(weights, earlier) for other, earlier in namesakes
        ):
            return []
        namesakes.append((config, weights))
        return weights

    def left_over(self) -> list[str]:
        """The paths of the weights of an archive's layers that no layer has claimed."""
        if not self._is_archive:
            return []
        return [path for path in self._paths_in("layers") if path in self._unclaimed]

    def _archive_groups(self, model_group: str, layers: Sequence[Any]) -> Iterator[str]:
        counts: Counter[str] = Counter()
        for layer in layers:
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


def _are_copies(weights: list[Weight], others: list[Weight]) -> bool:
    """Whether two layers are one. An `.h5` file stores its weights for each model, and does not say so.

    Weights that are constant tell nothing, as two new normalization layers have the same.
    """
    if [weight.type for weight in weights] != [other.type for other in others]:
        return False
    varies = False
    for weight, other in zip(weights, others):
        for chunk, other_chunk in zip(weight.chunks(), other.chunks()):
            if chunk.tobytes() != other_chunk.tobytes():
                return False
            varies = varies or bool((chunk != chunk[:1]).any())
    return varies


def _group_stem(layer: Any) -> str:
    """What an archive calls the first layer of this one's class."""
    if is_operation(layer):
        return "operation"
    class_name = str(layer["class_name"]).rpartition(">")[2]  # a custom one is `package>Class`
    return _WORD_BOUNDARY.sub("_", class_name).lower()
