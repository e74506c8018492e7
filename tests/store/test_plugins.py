import importlib
import pkgutil
import sys

import pytest

import persid
from persid.core.errors import PersidError
from persid.core.registry import SERIALIZABLE_TYPES
from persid.store.plugins import find_serializable_class, load_plugin
from persid.store.type_modules import BUILT_IN_TYPE_MODULES

PLUGIN_SOURCE = """
from dataclasses import dataclass
from persid.core.registry import serializable

@serializable("test.{type_name}")
@dataclass(frozen=True)
class Custom:
    value: int
"""
MODEL_PACKAGES = (
    "augment",
    "backends",
    "calibration",
    "detection",
    "encoders",
    "features",
    "models",
)


@pytest.fixture(autouse=True)
def restore_search_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_type_module_table_lists_every_built_in_type():
    for module in pkgutil.walk_packages(persid.__path__, "persid."):
        if module.name.split(".")[1] in MODEL_PACKAGES:
            importlib.import_module(module.name)
    classes = {
        name: cls
        for name, cls in SERIALIZABLE_TYPES.items()
        if cls.__module__.startswith("persid.")
    }
    assert classes.keys() == BUILT_IN_TYPE_MODULES.keys()
    for type_name, cls in classes.items():
        module = importlib.import_module(BUILT_IN_TYPE_MODULES[type_name])
        assert hasattr(module, cls.__qualname__.partition(".")[0]), type_name


def test_load_plugin_registers_type_and_runs_once(tmp_path):
    path = tmp_path / "type_from_file.py"
    path.write_text(PLUGIN_SOURCE.format(type_name="from_file"))
    assert load_plugin(path) is load_plugin(path)
    assert find_serializable_class("test.from_file") is load_plugin(path).Custom


def test_find_serializable_class_loads_entry_point(tmp_path):
    (tmp_path / "type_from_entry.py").write_text(PLUGIN_SOURCE.format(type_name="from_entry"))
    (dist_info := tmp_path / "custom-1.dist-info").mkdir()
    (dist_info / "METADATA").write_text("Name: custom\nVersion: 1\n")
    (dist_info / "entry_points.txt").write_text("[persid.plugins]\ncustom = type_from_entry\n")
    sys.path.append(str(tmp_path))
    assert find_serializable_class("test.from_entry").__name__ == "Custom"


@pytest.mark.parametrize(
    ("file_name", "source", "message"),
    [("failing.py", "1/0", "ZeroDivision"), ("json.py", "", "rename"), ("a.txt", "", "not a Py")],
)
def test_load_plugin_explains_failure(tmp_path, file_name, source, message):
    (tmp_path / file_name).write_text(source)
    with pytest.raises(PersidError, match=message):
        load_plugin(tmp_path / file_name)
