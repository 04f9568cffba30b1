"""`train(..., dataset=iterator)`: its episodes become a dataset, which each run then copies."""

import contextlib
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from mava_ext.config.request import read_request
from mava_ext.config.settings import Config

_PREFIX = "mava-ext-episodes-"


@contextlib.contextmanager
def episodes_on_disk(
    file: str | os.PathLike | None, settings: Mapping[str, Any], trust_code: bool = False
) -> Iterator[Mapping[str, Any]]:
    """`settings`, with a temporary dataset in place of a `dataset` that holds episodes."""
    given = settings.get("dataset", ())
    if not _holds_episodes(given):
        yield settings
        return
    from mava_ext.datasets import save_dataset
    from mava_ext.datasets.saving import as_episodes

    config, _, source, _ = read_request(file, {**settings, "dataset": ()}, trust_code)
    assert source is not None
    spec = source.probe()[0]
    with tempfile.TemporaryDirectory(prefix=_PREFIX) as folder:
        save_dataset(folder, as_episodes(given, spec, config.replay.size), spec)
        yield {**settings, "dataset": folder}


def with_dataset_inside(config: Config, run: Path) -> tuple[Config, dict[Path, Path]]:
    """The config with a temporary dataset moved into `run`, and the copy that this calls for."""
    if not (config.dataset and Path(config.dataset[0]).name.startswith(_PREFIX)):
        return config, {}
    inside = run.resolve() / "dataset"
    return config.model_copy(update={"dataset": (str(inside),)}), {Path(config.dataset[0]): inside}


def _holds_episodes(dataset: object) -> bool:
    if isinstance(dataset, list | tuple):
        return any(isinstance(item, Mapping) or hasattr(item, "_fields") for item in dataset)
    return isinstance(dataset, Iterable) and not isinstance(dataset, str | Mapping | set)
