import gc
import sys

import pytest

from mava_ext._extras import require
from mava_ext.errors import UsageError


@pytest.mark.parametrize("collecting", [True, False])
def test_an_import_pauses_garbage_collection_and_then_restores_it(
    collecting, tmp_path, monkeypatch, request
):
    (tmp_path / "large_library.py").write_text("import gc\ncollecting = gc.isenabled()")
    monkeypatch.syspath_prepend(tmp_path)
    request.addfinalizer(gc.enable)
    request.addfinalizer(lambda: sys.modules.pop("large_library"))
    if not collecting:
        gc.disable()
    assert require("large_library", "large").collecting is False
    assert gc.isenabled() == collecting
    with pytest.raises(UsageError, match="the 'absent' extra"):
        require("absent_library", "absent")
    assert gc.isenabled() == collecting
