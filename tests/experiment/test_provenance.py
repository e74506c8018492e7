from persid.experiment.provenance import describe_code, find_changed_settings


def test_find_changed_settings_ignores_paths_and_threads():
    old_settings = {"dataset": {"root": "a"}, "threads": 1, "model": {"x": None, "y": [1]}}
    assert not find_changed_settings(
        old_settings, old_settings | {"dataset": {"root": "b"}, "threads": 2}
    )
    assert find_changed_settings(old_settings, old_settings | {"model": {"y": [2]}}) == [
        "model.x",
        "model.y",
    ]


def test_describe_code_fingerprint_covers_plugin_content(tmp_path):
    plugin_path = tmp_path / "plugin.py"
    plugin_path.write_text("a = 1")
    original_description = describe_code([plugin_path])
    assert describe_code([plugin_path]) == original_description
    plugin_path.write_text("a = 2")
    assert describe_code([plugin_path])["fingerprint"] != original_description["fingerprint"]
