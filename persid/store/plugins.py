"""Lookup of the class behind a serialized type name, and loading of plug-ins.

A model's files never determine what is imported: a type name selects only among the built-in types
and the user's plug-ins.
"""

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType

from persid.core.errors import PersidError
from persid.core.registry import SERIALIZABLE_TYPES
from persid.store.type_modules import BUILT_IN_TYPE_MODULES

ENTRY_POINT_GROUP = "persid.plugins"


def find_serializable_class(type_name: str) -> type:
    """Return the class registered as `type_name`, importing its module or installed plug-in."""
    if type_name not in SERIALIZABLE_TYPES:
        if module_name := BUILT_IN_TYPE_MODULES.get(type_name):
            importlib.import_module(module_name)
        else:
            _load_installed_plugins(type_name)
    if type_name not in SERIALIZABLE_TYPES:
        raise PersidError(
            f"the model contains the type {type_name!r:.80}, which is not built in. If it is "
            "a custom type, specify the file that defines it: "
            "--plugin FILE, or plugins=[FILE] in Python"
        )
    return SERIALIZABLE_TYPES[type_name]


def load_plugin(path: str | Path) -> ModuleType:
    """Import the Python file at `path` once, as the module named by its stem."""
    path = Path(path).expanduser().resolve()
    spec = importlib.util.spec_from_file_location(path.stem, path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise PersidError(f"the plug-in {path} is not a Python file")
    if module := sys.modules.get(path.stem):
        if Path(getattr(module, "__file__", None) or "").resolve() == path:
            return module
        raise PersidError(f"the plug-in {path} has the name of another module; rename the file")
    # Appended last, so that the plug-in can import its siblings but they shadow no other module.
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        del sys.modules[path.stem]
        raise PersidError(f"the plug-in {path} failed: {type(error).__name__}: {error}") from error
    return module


def _load_installed_plugins(type_name: str) -> None:
    """Load entry points until one of them has registered `type_name`."""
    from importlib.metadata import entry_points  # The import is slow, and rarely needed.

    for entry_point in entry_points(group=ENTRY_POINT_GROUP):
        try:
            entry_point.load()
        except Exception as error:
            message = f"the installed plug-in {entry_point.name} failed: {error}"
            raise PersidError(message) from error
        if type_name in SERIALIZABLE_TYPES:
            return
