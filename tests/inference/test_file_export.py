import ntpath
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from persid import PersidError
from persid.inference.file_export import FileExporter

NAMES = st.text("./\\%2EF :é\0aA", max_size=6) | st.sampled_from(
    ["..", "/etc", "é" * 300, "Con", "con", "NUL.txt", "com1", "Ann", "ann", "ANN"]
)


@pytest.fixture
def files(tmp_path):
    paths = [tmp_path / day / "IMG_1.jpg" for day in ("mon", "tue", "wed")]
    for path in paths:
        path.parent.mkdir()
        path.write_text(path.parent.name)
    return paths


def export_files(directory, files, name, **options):
    exporter = FileExporter(directory, **options)
    return [exporter.export(file, name) for file in files]


@given(st.lists(NAMES, min_size=1, max_size=8))
def test_subdirectories_are_distinct_and_valid_on_every_file_system(names):
    exporter = FileExporter("/nonexistent")
    directories = {name: exporter.get_subdirectory(name) for name in names}
    for name, directory in directories.items():
        assert directory.parent == Path("/nonexistent") and directory.name[0] != "."
        assert len(directory.name.encode()) <= 255 and not ntpath.isreserved(directory.name)
        assert exporter.get_subdirectory(name) == directory
    assert len({directory.name.casefold() for directory in directories.values()}) == len(
        directories
    )


def test_names_that_differ_in_case_keep_their_directories_across_runs(files, tmp_path):
    copies = [export_files(tmp_path / "out", files[:1], name)[0] for name in ("Ann", "ann") * 2]
    assert copies[:2] == copies[2:] and copies[0].parent.name == "Ann"
    assert copies[1].parent.name.casefold() != "ann"


def test_export_keeps_same_named_files_apart_and_private(files, tmp_path):
    copies = export_files(tmp_path / "out", files, "Zoë O'Neil")
    assert [copy_path.read_text() for copy_path in copies] == [file.read_text() for file in files]
    assert copies[0] == tmp_path / "out" / "Zoë O'Neil" / "IMG_1.jpg"
    assert copies[1].stat().st_mtime_ns == files[1].stat().st_mtime_ns
    assert not any(path.stat().st_mode & 0o077 for path in (*copies, *copies[0].parents[:2]))


def test_links_survive_moving_their_directory(files, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    export_files("out", [file.relative_to(tmp_path) for file in files], "Ann", link=True)
    links = Path("out/Ann").rename("moved").iterdir()
    assert sorted(link.resolve(strict=True) for link in links) == files


def test_export_resumes_after_an_interruption(files, tmp_path, monkeypatch):
    copy_file = shutil.copyfile

    def copy_until_interrupted(source, target):
        if source == files[1]:
            target.write_text("t")
            raise KeyboardInterrupt
        copy_file(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(shutil, "copyfile", copy_until_interrupted)
        export_files(tmp_path / "out", files, "ann")
    for _ in range(2):
        export_files(tmp_path / "out", files, "ann")
        contents = sorted(path.read_text() for path in (tmp_path / "out" / "ann").iterdir())
        assert contents == ["mon", "tue", "wed"]


def test_export_writes_through_no_symbolic_link(files, tmp_path):
    (tmp_path / "out" / "bob").mkdir(parents=True)
    (tmp_path / "out" / "bob" / "IMG_1.jpg").symlink_to(tmp_path / "elsewhere")
    export_files(tmp_path / "out", files[:1], "bob")
    assert not (tmp_path / "elsewhere").exists()
    (tmp_path / "out" / "ann").symlink_to(files[1].parent)
    with pytest.raises(PersidError, match="is a symbolic link"):
        export_files(tmp_path / "out", files[:1], "ann")


def test_export_reports_a_missing_file_and_continues(files, tmp_path):
    files[0].unlink()
    errors = []
    copies = export_files(tmp_path / "out", files, "ann", on_error=errors.append)
    assert list(map(bool, copies)) == [False, True, True]
    assert [error.name for error in errors] == [str(files[0])]
