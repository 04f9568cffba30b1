import logging
import re
import sys
from pathlib import Path

import numpy as np
import pytest

TUTORIAL = Path(__file__).parents[2] / "docs/guide/tutorial.md"


@pytest.mark.slow
@pytest.mark.benchmarked
def test_the_tutorial_rovers_pass_the_rocks_and_follow_a_stranger(
    tmp_path, monkeypatch, optimised, caplog
):
    environment, *blocks = re.findall(r"```python\n(.*?)```", TUTORIAL.read_text("utf-8"), re.S)
    (tmp_path / "rovers.py").write_text(environment)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    names = {}
    try:
        exec("\n".join(blocks), names)
    finally:
        sys.modules.pop("rovers", None)
    for skills in names["scores"]["skills"].values():
        assert np.min(skills["returns"]) > 9 and skills["accuracy"] > 0.5
    assert [line.getMessage() for line in caplog.records if line.levelno >= logging.WARNING] == []
    assert names["before"] + 0.5 < names["after"]
    assert [east for east, _ in names["env"].places.values()] == [10, 10]
    assert names["earned"] > 5
    assert (tmp_path / "rovers.html").exists() and (tmp_path / "rovers.gif").exists()
