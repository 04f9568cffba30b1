import re

import pytest

from docs import configuration
from mava_ext._settings import Settings
from mava_ext.config.resolution import setting_names
from mava_ext.config.settings import Config
from mava_ext.sweeps.config import SweepConfig


def test_the_page_is_current():
    written = configuration.PAGE.read_text(encoding="utf-8")
    assert written == configuration.page(), "Run: python -m docs.configuration"


def test_every_setting_is_listed_once():
    listed = re.findall(r"^\| `([\w.]+)` \|", configuration.page(), re.MULTILINE)
    assert sorted(listed) == sorted([*setting_names(Config), *setting_names(SweepConfig, "sweep.")])


def test_a_row_has_the_default_the_range_and_the_meaning():
    row = "| `discount` | `0.98` (0 to 1) | The learner's discount, gamma. |"
    assert row in configuration.page()


class Unexplained(Settings):
    size: int = 1


def test_a_setting_without_a_docstring_is_refused(monkeypatch):
    monkeypatch.setattr(configuration, "SweepConfig", Unexplained)
    with pytest.raises(ValueError, match=r"Unexplained\.size needs a docstring"):
        configuration.page()
