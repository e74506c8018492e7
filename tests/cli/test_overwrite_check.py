"""Overwrite protection, for every output argument that the parser declares."""

import io
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from inference.tones import ToneRecognizer, write_sample

from persid.cli.output import open_output
from persid.cli.overwrite_check import protect_outputs
from persid.cli.parser import build_parser, parse_arguments
from persid.cli.path_arguments import OutputFile, find_path_arguments
from persid.core.errors import PersidError
from persid.core.filesystem import write_json
from persid.inference.model import Model

PARSERS = build_parser().get_default("command_parsers")
PATH_ARGUMENTS = {command: find_path_arguments(parser) for command, parser in PARSERS.items()}
OUTPUT_TYPES = {
    (command, argument.dest): argument.output_type
    for command, arguments in PATH_ARGUMENTS.items()
    for argument in arguments
    if argument.output_type
}
FILE_OUTPUTS = [key for key, value in OUTPUT_TYPES.items() if isinstance(value, OutputFile)]
VALUES_BY_METAVAR = {
    "MODEL": "run",
    "DIR": "people",
    "PATH": "people",
    "A": "people/ann/1.png",
    "B": "people/bob/1.png",
    "NAME": "2",
}
PROTECTED_FILES = [
    *("people/ann/1.png", "people/bob/1.wav", "listed/no-extension"),
    *("run/model/model.json", "run/run.json", "run/scores.csv", "run/tensorboard/events"),
    "other/model.json",
]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for directory in ("run/model", "other"):
        Model(ToneRecognizer.from_people("2", "10")).save(directory)
    write_json(Path("run/run.json"), {"status": "finished", "label": "run"})
    for name in ("run/scores.csv", "run/tensorboard/events"):
        write_json(Path(name), {})
    write_sample(Path("people/ann/1"), "2")
    write_sample(Path("people/bob/1"), "10")
    Path("listed").mkdir()
    Path("people/bob/1.png").copy("listed/no-extension")


def build_argv(command, output_dest, output_path):
    """Return a command line with every required argument and every input path."""
    argv = [command]
    input_dests = {
        argument.dest for argument in PATH_ARGUMENTS[command] if not argument.output_type
    }
    for action in PARSERS[command]._actions:
        if action.dest == output_dest:
            argv += [*action.option_strings[:1], str(output_path)]
        elif action.required or action.dest in input_dests:
            if action.metavar not in VALUES_BY_METAVAR:
                Path(action.dest).write_text("user content")
            argv += [*action.option_strings[:1], VALUES_BY_METAVAR.get(action.metavar, action.dest)]
    return argv


def simulate_write(argv, path):
    """Write `path` under the overwrite protection of `argv`, without running the command."""
    with protect_outputs(parse_arguments(argv)), open_output(Path(path)) as file:
        file.write("result")


def read_all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_parser_marks_every_written_path_as_an_output():
    written_arguments = {
        (command, action.dest)
        for command, parser in PARSERS.items()
        for action in parser._actions
        if action.nargs != 0
        and re.search(r"^(write|copy) |\bnew (directory|PNG)", action.help or "")
    }
    assert {("check", "sheet"), ("new", "model"), ("predict", "copy_to")} <= written_arguments
    assert written_arguments <= OUTPUT_TYPES.keys()


@pytest.mark.parametrize(("command", "dest"), OUTPUT_TYPES)
def test_overwrite_never_replaces_inputs_or_files_of_models_and_runs(run_command, command, dest):
    flags = ["--overwrite"] if (command, dest) in FILE_OUTPUTS else []
    inputs = {word for word in build_argv(command, dest, "result")[1:] if Path(word).exists()}
    targets = [*inputs, *PROTECTED_FILES, "run/model", "run/model/../metrics.json"]
    for index, path in enumerate(map(Path, [*inputs, *PROTECTED_FILES])):
        Path(f"symlink-{index}").symlink_to(path)
        targets.append(f"symlink-{index}")
        # A hard link to another model's file is replaced by a rename, which leaves that file.
        if path.is_file() and path.parts[0] in {"people", "listed", *inputs}:
            os.link(path, f"hard-link-{index}")
            targets.append(f"hard-link-{index}")
    original_files = read_all_files()
    for target in targets:
        message = run_command(*build_argv(command, dest, target), *flags, status=2).err
        assert "never overwritten" in message, target
    assert read_all_files() == original_files


@pytest.mark.parametrize(("command", "dest"), FILE_OUTPUTS)
def test_output_replaces_only_an_unchanged_earlier_result(command, dest):
    for name in ("result", "people/result", "run/result"):
        path, argv = Path(name), build_argv(command, dest, name)
        simulate_write(argv, path)
        simulate_write(argv, path)
        path.write_text("edited")
        with pytest.raises(PersidError, match="--overwrite"):
            simulate_write(argv, path)
        assert path.read_text() == "edited"
        simulate_write([*argv, "--overwrite"], path)
        simulate_write(argv, path)


def test_output_does_not_replace_a_copy_of_a_result(run_command):
    run_command("predict", "run", "people", "-o", "first.csv")
    Path("first.csv").copy("backup.csv")
    assert (
        "--overwrite" in run_command("predict", "run", "people", "-o", "backup.csv", status=2).err
    )


def test_output_does_not_replace_a_result_in_another_format(run_command):
    run_command("predict", "run", "people", "-o", "result.csv")
    for argv in (["predict", "run", "people", "--format", "json"], ["cluster", "people"]):
        assert "another format" in run_command(*argv, "-o", "result.csv", status=2).err


def test_caption_replaces_the_subtitles_of_diarize():
    simulate_write(["diarize", "people/ann/1.wav", "-o", "a.srt"], "a.srt")
    simulate_write(["caption", "run", "people/ann/1.wav", "-o", "a.srt"], "a.srt")


def test_failed_command_neither_replaces_nor_records_a_user_file(run_command):
    Path("typed.srt").write_text("user content")
    argv = ("caption", "run", "missing.wav", "-o", "typed.srt")
    assert "missing.wav" in run_command(*argv, "--overwrite", status=2).err
    assert "--overwrite" in run_command(*argv, status=2).err
    assert Path("typed.srt").read_text() == "user content"


def test_unknown_extension_is_refused_without_format(run_command):
    argv = ("predict", "run", "people", "-o")
    assert "table, csv, json, sur" in run_command(*argv, "result.xyz", status=2).err
    assert not Path("result.xyz").exists()
    run_command(*argv, "result.xyz", "--format", "json")
    run_command(*argv, "result.TXT")
    assert Path("result.xyz").read_text().startswith("[")
    assert Path("result.TXT").read_text().startswith("sample ")


@pytest.mark.skipif(os.name != "posix", reason="requires named pipes")
def test_devices_and_pipes_are_exempt(run_command):
    run_command("predict", "run", "people", "-o", os.devnull)
    os.mkfifo("pipe.xyz")
    with os.fdopen(os.open("pipe.xyz", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        run_command("predict", "run", "people", "-o", "pipe.xyz")
        assert pipe.read().startswith("sample ")


def test_manifest_is_an_input_of_its_directory(run_command):
    Path("people/manifest.csv").write_text("person,image\n2,ann/1.png\n")
    for data_path in ("people", "people/manifest.csv"):
        assert (
            "inputs" in run_command("check", data_path, "-o", "people/manifest.csv", status=2).err
        )


def test_wav_scp_is_an_input_of_its_trial_list(run_command):
    for name in ("trials", "wav.scp"):
        Path(name).write_text("user content")
    assert (
        "inputs"
        in run_command("compare", "--trials", "trials", "--scores", "wav.scp", status=2).err
    )


def test_results_are_private_and_a_rerun_replaces_them(run_command):
    for _ in range(2):
        run_command(
            "check", "people", "--no-detect", "--sheet", "out/sheet.png", "-o", "out/summary.txt"
        )
    shared_permissions = {path.stat().st_mode & 0o077 for path in Path().glob("out/*")}
    assert os.name != "posix" or shared_permissions == {0}
    assert (
        "two outputs" in run_command("check", "people", "--sheet", "a", "-o", "./a", status=2).err
    )


@pytest.mark.parametrize("live", [False, True])
def test_open_output_does_not_write_through_a_hard_link(live):
    original_content = Path("other/model.json").read_bytes()
    os.link("other/model.json", "result")
    with open_output(Path("result"), live) as file:
        file.write("new")
    assert Path("result").read_text() == "new"
    assert Path("other/model.json").read_bytes() == original_content


@pytest.mark.skipif(os.name != "posix", reason="requires SIGKILL")
def test_open_output_leaves_no_file_when_killed():
    code = (
        "import os, pathlib; from persid.cli.output import open_output\n"
        "with open_output(pathlib.Path('out/result.csv')) as file:\n"
        "    print('Ann', file=file, flush=True); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == -signal.SIGKILL
    assert list(Path("out").iterdir()) == []


def test_next_output_removes_only_stale_temporary_files(run_command):
    stale_path, active_path, foreign_path = (
        Path(f".{name}.partial") for name in ("0" * 32, "1" * 32, "notes")
    )
    for path in (stale_path, active_path, foreign_path):
        path.touch()
    for path in (stale_path, foreign_path):
        os.utime(path, (0, 0))
    run_command("predict", "run", "people", "-o", "result.csv")
    assert set(Path().glob(".*.partial")) == {active_path, foreign_path}


def test_dash_reads_one_file_from_standard_input(run_command, monkeypatch):
    for name in ("people/bob/1.png", "people/bob/1.wav"):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path(name).read_bytes())))
        assert run_command("predict", "run", "-").out.splitlines()[1].split()[:2] == ["stdin", "10"]
    assert "the file is empty" in run_command("predict", "run", "-", status=2).err
    assert "only once" in run_command("predict", "run", "-", "-", status=2).err
