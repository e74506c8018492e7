"""The registry of the classes that a saved model may contain."""

from collections.abc import Callable

SERIALIZABLE_TYPES: dict[str, type] = {}

TRANSIENT = {"transient": True}
"""The `metadata` of a dataclass field that is not saved, and has its default after loading."""


def serializable[C: type](type_name: str) -> Callable[[C], C]:
    """Return a decorator that registers a dataclass for saving under `type_name`.

    The fields are the saved format: None, bool, int, float, str, bytes, arrays, tensors, other
    serializable dataclasses, and tuples, lists or string-keyed dicts of these. Renaming a type or
    a field requires a migration in `persid.store`.
    """

    def register_class(cls: C) -> C:
        SERIALIZABLE_TYPES[type_name] = cls
        return cls

    return register_class
