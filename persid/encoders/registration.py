"""Registration of a user's class, so that it is saved as a type name and constructor arguments."""

from collections.abc import Callable
from functools import partial
from typing import Any

from persid.core.errors import PersidError
from persid.core.registry import serializable


def register_class[C: type](type_name: str, saved_base: type) -> Callable[[C], C]:
    """Return a decorator that adds `Saved`, a subclass of `saved_base` named `type_name`."""

    def register(cls: C) -> C:
        # The qualified name lets pickle find the subclass for the workers of a sweep.
        namespace = {
            "architecture": cls,
            "__module__": cls.__module__,
            "__qualname__": f"{cls.__qualname__}.Saved",
        }
        cls.Saved = serializable(type_name)(type("Saved", (saved_base,), namespace))  # type: ignore[attr-defined]
        return cls

    return register


def validate_factory(factory: Any, setting_name: str, saved_base: type) -> partial[Any]:
    """Return `factory` as a partial of a class that is registered with `saved_base`.

    `setting_name` is the config key, which is also the name of the decorator.
    """
    if not isinstance(factory, type | partial):
        raise PersidError(
            f"{setting_name} must be a class, got an instance of {type(factory).__name__}; "
            "add _partial_: true"
        )
    factory = factory if isinstance(factory, partial) else partial(factory)
    cls: Any = factory.func
    if not issubclass(getattr(cls, "__dict__", {}).get("Saved", object), saved_base):
        class_name = getattr(cls, "__name__", cls)
        raise PersidError(f'{class_name} must be decorated with @{setting_name}("NAME")')
    if factory.args:
        raise PersidError(f"{setting_name} takes only keyword arguments, so that they can be saved")
    return partial(cls, **factory.keywords)  # This converts Hydra's subclass to a plain partial.
