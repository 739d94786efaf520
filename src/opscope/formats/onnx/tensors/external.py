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

_WAY_OUT = "To see the model without these weights, pass `ignore_external_data=True`"


@dataclass(slots=True)
class DataFile:
    location: str
    source: Source | None
    problem: str = ""
    """Why there is no source, to follow the file's name."""
    needed_bytes: int = 0


class ExternalFiles:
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
        if location not in self.files:
            self.files[location] = self._open(location)
        return self.files[location]

    def warnings(self) -> list[str]:
        if self.ignored:
            return []
        problems = [f"'{file.location}' {found}" for file in self.files.values() if (found := _problem(file))]
        if not problems:
            return []
        more = f" (and {len(problems) - 1} more files)" if len(problems) > 1 else ""
        return [
            f"external data {problems[0]}{more}. The structure is complete, but those weights have no values"
        ]

    def _open(self, location: str) -> DataFile:
        if self.ignored:
            return DataFile(location, None, "is ignored, as asked")
        relative = posixpath.normpath(location.replace("\\", "/"))
        if relative.startswith("/") or ntpath.splitdrive(relative)[0] or relative.split("/")[0] == "..":
            raise OpscopeError(
                f"refused: the external data location '{location}' is outside the model's folder. {_WAY_OUT}"
            )
        if not self._folders:
            return DataFile(location, None, "has no folder to be found in: pass `external_data_dir=`")
        for folder in self._folders:
            path = os.path.join(folder, *relative.split("/"))
            if os.path.isfile(path):
                self._check_links(location, path)
                return DataFile(location, Source.of_file(path))
        return DataFile(
            location, None, f"is missing from {self._folders[0]}; `external_data_dir=` looks elsewhere"
        )

    def _check_links(self, location: str, path: str) -> None:
        target = os.path.realpath(path)
        allowed = [*self._folders, *_cache_blobs(self._folders[0])]
        if not any(target.startswith(os.path.join(folder, "")) for folder in allowed):
            raise OpscopeError(
                f"refused: the external data '{location}' is a link to {target}, outside the model's "
                f"folder. If you trust it, name its folder with `external_data_dir=`. {_WAY_OUT}"
            )


def _cache_blobs(folder: str) -> list[str]:
    """The Hugging Face cache links `REPOSITORY/snapshots/REVISION/…` to files in `REPOSITORY/blobs`."""
    repository, found, _ = folder.rpartition(f"{os.sep}snapshots{os.sep}")
    return [os.path.join(repository, "blobs")] if found else []


def _problem(file: DataFile) -> str:
    if file.source is None:
        return file.problem
    if file.source.size >= file.needed_bytes:
        return ""
    if 0 < file.source.size < 1024 and (kind := unsupported.identify(file.source, file.source.read(0, 1024))):
        return f"is {kind}"
    return f"is truncated: it has {file.source.size:,} of {file.needed_bytes:,} bytes"
