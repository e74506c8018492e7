import dataclasses
import json
from pathlib import Path

import pytest

from persid.store.codec import list_serialized_fields
from persid.store.manifest import FORMAT_VERSION, MIGRATIONS
from persid.store.plugins import find_serializable_class

FIELD_LISTS = sorted(Path(__file__).parent.glob("released/format-*/fields.json"))


@pytest.mark.parametrize("path", FIELD_LISTS, ids=lambda path: path.parent.name)
def test_released_fields_migrate_to_current_classes(path):
    """No released type or field is lost, and every field added since has a default."""
    for type_name, field_names in json.loads(path.read_text()).items():
        manifest = {"model": {"kind": type_name, "fields": dict.fromkeys(field_names)}}
        for version in range(int(path.parent.name.removeprefix("format-")), FORMAT_VERSION):
            manifest = MIGRATIONS[version]({**manifest, "detectors": None})
        cls = find_serializable_class(manifest["model"]["kind"])
        required_names = {
            field.name
            for field in dataclasses.fields(cls)
            if field.init and field.default is field.default_factory is dataclasses.MISSING
        }
        migrated_names = manifest["model"]["fields"].keys()
        assert required_names <= migrated_names <= set(list_serialized_fields(cls)), type_name
