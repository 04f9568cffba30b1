"""Replay as one safetensors file that holds its own checksum.

The safetensors library takes and maps whole arrays, which would double replay's memory. So the
format is written and read here, a block of rows at a time: the length of a JSON header in 8 bytes,
that header, and then each array's bytes.
"""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np

from mava_ext.replay.ring import Priorities, Rows
from mava_ext.replay.snapshots import Snapshot
from mava_ext.runs.arrays import checksum, named, nested
from mava_ext.runs.migrations import migrate, with_nested_memory
from mava_ext.runs.storage import FORMAT, sync

_TYPES = {
    "BOOL": np.dtype(bool),
    "BF16": np.dtype(jnp.bfloat16),
    "C64": np.dtype(np.complex64),
    **{f"F{8 * size}": np.dtype(f"f{size}") for size in (2, 4, 8)},
    **{f"{k.upper()}{8 * size}": np.dtype(f"{k}{size}") for k in "iu" for size in (1, 2, 4, 8)},
}
_TYPE_NAMES = {dtype: name for name, dtype in _TYPES.items()}
_PRIORITIES = "priorities"
# The checksum opens the header, and covers all that follows it.
_OPENING, _DIGITS = b'{"__metadata__": {"crc32": "', 10
_CHECKED_FROM = 8 + len(_OPENING) + _DIGITS


def write_replay(path: Path, replay: Snapshot, notes: Mapping[str, Any]) -> None:
    """`replay` must hold a row. `notes` are plain values, which come back with it."""
    columns = named(replay.read(0, 1))
    notes = {**notes, "format": FORMAT, "cursor": replay.cursor}
    if replay.priorities is not None:
        columns[_PRIORITIES] = replay.priorities.values[:1]
        notes["fresh_priority"] = float(replay.priorities.fresh)
    header: dict[str, Any] = {"__metadata__": {"crc32": "0" * _DIGITS, "notes": json.dumps(notes)}}
    end = 0
    for name, row in columns.items():
        start, end = end, end + replay.size * row.nbytes
        header[name] = {
            "dtype": _TYPE_NAMES[row.dtype],
            "shape": [replay.size, *row.shape[1:]],
            "data_offsets": [start, end],
        }
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for span, rows in replay.blocks():
            arrays = named(rows)
            if replay.priorities is not None:
                arrays[_PRIORITIES] = replay.priorities.values[span]
            for name, array in arrays.items():
                offset = header[name]["data_offsets"][0] + span.start * columns[name].nbytes
                file.seek(8 + len(text) + offset)
                file.write(array.tobytes())
        file.flush()
        file.seek(_CHECKED_FROM - _DIGITS)
        file.write(b"%0*d" % (_DIGITS, checksum(path, _CHECKED_FROM)))
    sync(path)


class ReplayFile:
    """One intact replay file. Opening a damaged one raises."""

    def __init__(self, path: Path, header: Mapping[str, Any]) -> None:
        """Formats 1 and 2 kept the checksum in the checkpoint's `header`."""
        self._path = path
        with path.open("rb") as file:
            length, opening = int.from_bytes(file.read(8), "little"), file.read(len(_OPENING))
            if opening == _OPENING:
                intact = int(file.read(_DIGITS)) == checksum(path, _CHECKED_FROM)
            else:
                intact = header.get("crc32", {}).get("replay") == checksum(path)
            if not intact or length > path.stat().st_size:
                raise ValueError("it does not match its checksum")
            file.seek(8)
            self._columns, self._start = json.loads(file.read(length)), 8 + length
        if metadata := self._columns.pop("__metadata__", None):
            self.notes: dict[str, Any] = json.loads(metadata["notes"])
        else:
            self.notes = {"format": header["format"], "step": header["counters"]["steps"]}

    def snapshot(self, row: Rows) -> Snapshot:
        """Its rows, which must be like `row`. Each block is read when it is asked for."""
        names = [name for name in self._columns if name != _PRIORITIES]
        columns = named(row)

        def read(start: int, stop: int) -> Rows:
            arrays = {name: self._read(name, start, stop) for name in names}
            return nested(
                with_nested_memory(migrate(arrays, self.notes["format"]), columns),
                row,
                self._path,
                rows=True,
            )

        read(0, 0)  # Rows that do not fit are refused now.
        size, priorities = self._columns[names[0]]["shape"][0], None
        if _PRIORITIES in self._columns:
            fresh: Any = np.float32(self.notes["fresh_priority"])
            priorities = Priorities(self._read(_PRIORITIES, 0, size), fresh)
        row_bytes = sum(leaf.nbytes for leaf in columns.values())
        return Snapshot(size, row_bytes, read, priorities, self.notes.get("cursor", 0))

    def _read(self, name: str, start: int, stop: int) -> Any:
        column = self._columns[name]
        dtype, shape = _TYPES[column["dtype"]], column["shape"][1:]
        width = math.prod(shape)
        offset = self._start + column["data_offsets"][0] + start * width * dtype.itemsize
        values = np.fromfile(self._path, dtype, (stop - start) * width, offset=offset)
        return values.reshape(stop - start, *shape)
