"""The library's own format: a description in JSON, and one file of records that only grows."""

import dataclasses
import json
import logging
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mava_ext.datasets.records import CHUNK_BYTES, Dataset, RecordLayout
from mava_ext.errors import UsageError
from mava_ext.runs.storage import writing
from mava_ext.specs.ids import AgentId
from mava_ext.specs.team import Masked, TeamSpec

FORMAT = 1
DESCRIPTION = "dataset.json"
RECORDS = "records.bin"

_ADVICE = "put the rest in another folder: the episodes written so far are whole"

_log = logging.getLogger(__name__)


class DatasetWriter:
    """Every episode is in the file once `add` returns, however the process ends afterwards."""

    def __init__(self, path: str | os.PathLike, spec: TeamSpec, about: Mapping[str, Any]) -> None:
        self.path, self.layout, self.episodes = Path(path).expanduser(), RecordLayout(spec), 0
        if self.path.exists() and (self.path.is_file() or any(self.path.iterdir())):
            raise UsageError(
                f"{self.path} already exists, and a dataset is never overwritten. Choose another "
                "folder; training can mix several."
            )
        self._description = {
            "format": FORMAT,
            "about": dict(about),
            "spec": spec.to_json(),
            "fields": self.layout.fields,
        }
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._file = (self.path / RECORDS).open("xb")
        except OSError as error:
            raise UsageError(f"Cannot write a dataset to {self.path}: {error.strerror}.") from error
        with writing(self.path, _ADVICE):
            self._describe()

    def add(self, episode: bytes) -> None:
        with writing(self.path, _ADVICE):
            self._file.write(episode)
            self._file.flush()
        self.episodes += 1

    def note_masks(self, masked: Mapping[AgentId, Masked]) -> None:
        """Adds to the spec who had action masks, so that a team that learns here asks for them."""
        spec = self.layout.spec
        self._description["spec"] = dataclasses.replace(spec, masked=masked).to_json()

    def __enter__(self) -> "DatasetWriter":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        with writing(self.path, _ADVICE):
            with self._file:
                os.fsync(self._file.fileno())
                size = self._file.tell()
            if failure is None:
                self._describe(episodes=self.episodes, bytes=size)
            elif not size:
                self.discard()

    def discard(self) -> None:
        """Leaves the folder empty, so that the same command can be tried again."""
        for name in (DESCRIPTION, RECORDS):
            (self.path / name).unlink(missing_ok=True)

    def _describe(self, **totals: int) -> None:
        draft = self.path / f"{DESCRIPTION}.partial"
        draft.write_text(json.dumps(totals | self._description), encoding="utf-8")
        draft.replace(self.path / DESCRIPTION)


def open_native(path: Path) -> Dataset:
    try:
        description = json.loads((path / DESCRIPTION).read_text(encoding="utf-8-sig"))
        version = description["format"]
        if version == FORMAT:
            layout = RecordLayout(TeamSpec.from_json(description["spec"]))
            fields, size = description["fields"], (path / RECORDS).stat().st_size
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UsageError(f"The dataset {path} is damaged: {error!r}.") from error
    if version != FORMAT:
        raise UsageError(
            f"The dataset {path} has format {version!r}, and this version of mava-ext reads "
            f"format {FORMAT}. Upgrade mava-ext."
        )
    if fields != json.loads(json.dumps(layout.fields)):
        raise UsageError(f"The dataset {path} is damaged: its fields do not follow from its spec.")
    if description.get("bytes", size) != size:
        raise UsageError(
            f"The dataset {path} is damaged: {RECORDS} has {size:,} bytes, but was written with "
            f"{description['bytes']:,}. Copy or record it again."
        )

    def chunks() -> Iterator[np.ndarray]:
        if "bytes" not in description:
            _log.warning("The recording of %s did not finish. Using its whole episodes.", path)
        return _whole_episodes(path / RECORDS, layout)

    return Dataset(str(path), layout, chunks)


def _whole_episodes(path: Path, layout: RecordLayout) -> Iterator[np.ndarray]:
    """Whatever follows the last episode's end, such as half a record, is left out."""
    size, held = layout.dtype.itemsize, bytearray()
    with path.open("rb") as file:
        while block := file.read(max(CHUNK_BYTES // size, 1) * size):
            ends = np.flatnonzero(
                layout.over(np.frombuffer(block, layout.dtype, len(block) // size))
            )
            if len(ends):
                cut = (int(ends[-1]) + 1) * size
                yield np.frombuffer(held + block[:cut], layout.dtype)
                held, block = bytearray(), block[cut:]
            held += block
