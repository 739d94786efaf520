"""Finding a model's external data files, and refusing any that lie outside its folder."""

from __future__ import annotations

import ntpath
import os
import posixpath
from dataclasses import dataclass

from opscope.base.errors import OpscopeError
from opscope.base.source import Source
from opscope.formats import unsupported
from opscope.formats.format import ReadOptions

_IGNORE_ADVICE = "To see the model without these weights, pass `ignore_external_data=True`"
_MAX_PLACEHOLDER_BYTES = 1024
"""A file that is smaller, and too short for its tensors, may be a Git LFS pointer or an error page."""


@dataclass(slots=True)
class DataFile:
    """An external data file that the model names, whether or not it exists."""

    location: str
    """Its path as the model spells it."""
    source: Source | None
    problem: str = ""
    """Why there is no source, to follow the file's name."""
    needed_bytes: int = 0
    """Where the last of its tensors ends."""


class ExternalFiles:
    """The external data files of one model. Each is looked for when a tensor first names it."""

    def __init__(self, model_path: str | None, options: ReadOptions) -> None:
        self.ignored = bool(options.get("ignore_external_data"))
        self.files: dict[str, DataFile] = {}
        self._folders: list[str] = []
        if (data_folder := options.get("external_data_dir")) is not None:
            if not os.path.isdir(data_folder):
                raise OpscopeError(f"the external data folder {data_folder} does not exist")
            self._folders = [os.path.realpath(data_folder)]
        elif model_path is not None:
            # A linked model's data may lie beside the link (as in the Hugging Face cache) or the target.
            beside_link = os.path.realpath(os.path.dirname(model_path))
            self._folders = [beside_link, os.path.dirname(os.path.realpath(model_path))]

    def find(self, location: str) -> DataFile:
        """The file at a tensor's `location`. Raises an error if that leads out of the model's folder."""
        if location not in self.files:
            self.files[location] = self._open(location)
        return self.files[location]

    def warnings(self) -> list[str]:
        """One warning for all the files that are missing or too short, if there are any."""
        if self.ignored:
            return []
        problems = []
        for file in self.files.values():
            if problem := _describe_problem(file):
                problems.append(f"'{file.location}' {problem}")
        if not problems:
            return []
        summary = problems[0]
        if len(problems) > 1:
            summary += f" (and {len(problems) - 1} more files)"
        return [f"external data {summary}. The structure is complete, but those weights have no values"]

    def _open(self, location: str) -> DataFile:
        if self.ignored:
            return DataFile(location, None, "is ignored, as asked")
        relative = posixpath.normpath(location.replace("\\", "/"))
        drive, _ = ntpath.splitdrive(relative)
        steps = relative.split("/")
        if relative.startswith("/") or drive or steps[0] == "..":
            raise OpscopeError(
                f"refused: the external data location '{location}' is outside the model's folder. "
                f"{_IGNORE_ADVICE}"
            )
        if not self._folders:
            return DataFile(location, None, "has no folder to be found in: pass `external_data_dir=`")
        for folder in self._folders:
            path = os.path.join(folder, *steps)
            if os.path.isfile(path):
                self._check_links(location, path)
                return DataFile(location, Source.of_file(path))
        return DataFile(
            location, None, f"is missing from {self._folders[0]}; `external_data_dir=` looks elsewhere"
        )

    def _check_links(self, location: str, path: str) -> None:
        """Refuse a path that symbolic links lead out of the allowed folders."""
        target = os.path.realpath(path)
        allowed = [*self._folders, *_hugging_face_blob_folders(self._folders[0])]
        if not any(target.startswith(os.path.join(folder, "")) for folder in allowed):
            raise OpscopeError(
                f"refused: the external data '{location}' is a link to {target}, outside the model's "
                f"folder. If you trust it, name its folder with `external_data_dir=`. {_IGNORE_ADVICE}"
            )


def _hugging_face_blob_folders(folder: str) -> list[str]:
    """The `blobs` folder that goes with a folder of the Hugging Face cache. Empty for any other folder.

    That cache links `REPOSITORY/snapshots/REVISION/…` to files in `REPOSITORY/blobs`.
    """
    repository, separator, _ = folder.rpartition(f"{os.sep}snapshots{os.sep}")
    if not separator:
        return []
    return [os.path.join(repository, "blobs")]


def _describe_problem(file: DataFile) -> str:
    """What is wrong with a file, to follow its name. Empty if nothing is."""
    source = file.source
    if source is None:
        return file.problem
    if source.size >= file.needed_bytes:
        return ""
    if 0 < source.size < _MAX_PLACEHOLDER_BYTES:
        description = unsupported.identify(source, source.read(0, _MAX_PLACEHOLDER_BYTES))
        if description:
            return f"is {description}"
    return f"is truncated: it has {source.size:,} of {file.needed_bytes:,} bytes"
