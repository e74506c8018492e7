"""Serialization of registered dataclasses to a JSON tree and a flat table of arrays."""

import dataclasses
import math
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from persid.core.cache import Arrays
from persid.core.errors import PersidError
from persid.core.hashing import compute_fingerprint
from persid.core.registry import SERIALIZABLE_TYPES, TRANSIENT
from persid.core.sample import Modality
from persid.store.plugins import find_serializable_class


def serialize_object(root: object) -> tuple[Any, Arrays]:
    """Return the JSON tree of `root`, and the arrays that it refers to.

    An array is named by a hash of its content, so one that appears twice is stored once.
    """
    arrays: Arrays = {}
    type_names = {cls: type_name for type_name, cls in SERIALIZABLE_TYPES.items()}
    torch = sys.modules.get("torch")  # Without this module, `root` cannot hold a tensor.

    def add_array(array: NDArray[Any], location: str) -> str:
        if array.dtype.kind not in "biuf":
            raise PersidError(f"cannot save {location}: an array of {array.dtype}")
        name = compute_fingerprint(array)[:32]
        arrays.setdefault(name, np.require(array, requirements="C"))
        return name

    def serialize_value(value: Any, location: str) -> Any:
        match value:
            case Modality():
                return {"modality": value.value}
            case np.generic():
                return serialize_value(value.item(), location)
            case float() if not math.isfinite(value):
                return {"float": repr(value)}
            case None | bool() | int() | float() | str():
                return value
            case bytes():
                return {"bytes": add_array(np.frombuffer(value, np.uint8), location)}
            case np.ndarray():
                return {"array": add_array(value, location)}
            case _ if torch and isinstance(value, torch.Tensor):
                if value.dtype is torch.bfloat16:  # NumPy has no such type.
                    bits = value.detach().view(torch.int16)
                    return {"bfloat16": add_array(bits.numpy(force=True), location)}
                return {"tensor": add_array(value.numpy(force=True), location)}
            case list():
                return [serialize_value(element, location) for element in value]
            case tuple():
                return {"tuple": serialize_value(list(value), location)}
            case frozenset():
                return {"frozenset": serialize_value(sorted(value), location)}
            case Mapping() if all(isinstance(key, str) for key in value):
                serialized_entries = {
                    key: serialize_value(element, f"{location}[{key!r}]")
                    for key, element in value.items()
                }
                return {"dict": serialized_entries}
            case _ if type(value) in type_names and dataclasses.is_dataclass(value):
                fields = {
                    name: serialize_value(getattr(value, name), f"{location}.{name}")
                    for name in list_serialized_fields(type(value))
                }
                return {"kind": type_names[type(value)], "fields": fields}
        raise PersidError(
            f"cannot save {location}: a {type(value).__name__} is neither a plain value, an array "
            "nor a dataclass marked @serializable"
        )

    return serialize_value(root, "model"), arrays


def list_serialized_fields(cls: type) -> list[str]:
    """Return the names of the fields of the dataclass `cls` that are saved."""
    return [
        field.name
        for field in dataclasses.fields(cls)
        if field.init and field.metadata != TRANSIENT
    ]


def deserialize_object(tree: Any, arrays: Arrays) -> Any:
    """Rebuild the value from which `serialize` returned `tree` and `arrays`."""
    match tree:
        case None | bool() | int() | float() | str():
            return tree
        case list():
            return [deserialize_object(element, arrays) for element in tree]
        case {"kind": str(type_name), "fields": dict(fields)}:
            cls = find_serializable_class(type_name)
            return cls(
                **{name: deserialize_object(value, arrays) for name, value in fields.items()}
            )
        case {"dict": dict(items)}:
            return {key: deserialize_object(element, arrays) for key, element in items.items()}
        case {"tuple": list(items)}:
            return tuple(deserialize_object(items, arrays))
        case {"frozenset": list(items)}:
            return frozenset(deserialize_object(items, arrays))
        case {"array": str(name)}:
            return arrays[name]
        case {"tensor": str(name)} | {"bfloat16": str(name)}:
            import torch

            tensor = torch.from_numpy(arrays[name])
            return tensor.view(torch.bfloat16) if "bfloat16" in tree else tensor
        case {"bytes": str(name)}:
            return arrays[name].tobytes()
        case {"float": str(text)}:
            return float(text)
        case {"modality": str(name)}:
            return Modality(name)
    raise ValueError(f"tree must be a JSON scalar, a list or a tagged node, got {str(tree)[:60]}")
