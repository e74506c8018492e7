"""Encoder ids, by which stored embeddings are matched to the model that can score them."""

from typing import Any

from persid.core.hashing import compute_fingerprint
from persid.core.interfaces import Encoder
from persid.store.codec import serialize_object
from persid.store.migrations import revert_field_names

# Fields that format 3 added, and that do not affect a fitted encoder's output.
_IGNORED_FIELDS = {"audio_augment": ("spec_augment", "speed_classes")}


def compute_encoder_id(encoder: Encoder) -> str:
    """Return an id that depends only on the type, settings and weights of `encoder`.

    It is computed from the fields of format 2, so that existing embedding files keep matching.
    """
    tree = _drop_ignored_fields(revert_field_names(serialize_object(encoder)[0]))
    return f"{tree['kind']}-{compute_fingerprint(tree)[:12]}"


def _drop_ignored_fields(node: Any) -> Any:
    match node:
        case {"kind": str(type_name), "fields": dict(fields)}:
            ignored_names = _IGNORED_FIELDS.get(type_name, ())
            kept_names = [name for name in fields if name not in ignored_names]
            return node | {
                "fields": {name: _drop_ignored_fields(fields[name]) for name in kept_names}
            }
    return node
