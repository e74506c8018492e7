"""The benchmark case that runs each command on an input and on ten times as much."""

import shutil
from itertools import pairwise

from timing import PERSID_COMMAND, run_timed_command

PHOTO_COUNTS, MEETING_MINUTES = (100, 1000), (1, 10)


def build_commands(context, photo_count, minutes):
    """Return each command's arguments, for `photo_count` photos and a meeting of `minutes`."""
    people_directory, names = context.generate_path(), []
    for path in context.workloads.list_probes("small", photo_count):
        names.append(f"{path.stem.rpartition('-')[0]}/{path.name}")
        (people_directory / names[-1]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, people_directory / names[-1])
    trials = (
        f"{first_name.split('/')[0] == second_name.split('/')[0]:d} {first_name} {second_name}\n"
        for first_name, second_name in pairwise(sorted(names))
    )
    (trials_path := context.generate_path(".txt")).write_text("".join(trials), encoding="utf-8")
    meeting_path = context.workloads.meeting / f"{minutes}.wav"
    person_name, example_path = min(names).partition("/")[0], people_directory / min(names)
    model_copy = shutil.copytree(context.face_model, context.generate_path())
    training_overrides = ["dataset=folder", f"dataset.root={people_directory}", "protocol=all"]
    training_overrides.append(f"hydra.run.dir={context.generate_path()}")
    return {
        "predict": [context.face_model, people_directory],
        "verify": [context.face_model, person_name, people_directory],
        "search": [people_directory, "--like", example_path],
        "enroll": [model_copy, "visitor", people_directory, "--force", "--confirm"],
        "train": ["model=face_sface", *training_overrides],
        "embed": [people_directory, "-o", context.generate_path(".npz")],
        "cluster": [people_directory],
        "new": [context.generate_path(), people_directory],
        "compare": ["--trials", trials_path, "--root", people_directory],
        "check": [people_directory, "--detector", "yunet"],
        "evaluate": [context.face_model, people_directory],
        "diarize": [meeting_path],
        "caption": [context.voice_model, meeting_path],
        "listen": [context.voice_model, "-"],
        "transcribe": [meeting_path, "--asr", "openai/whisper-base", "--language", "en"],
    }


def time_command(context, name, arguments, minutes):
    """Time the command `name`, with `minutes` of the meeting on its standard input."""
    with (context.workloads.meeting / f"{minutes}.raw").open("rb") as stdin:
        exit_codes = (0, 1) if name == "verify" else (0,)  # 1 reports a rejected claim.
        return run_timed_command(
            *PERSID_COMMAND, name, *arguments, stdin=stdin, accepted_exit_codes=exit_codes
        )


def benchmark_tenfold_input(context):
    """Yield rows whose speedup is the time on the larger input over that on the smaller."""
    commands_by_minutes = {
        minutes: build_commands(context, photo_count, minutes)
        for photo_count, minutes in zip(PHOTO_COUNTS, MEETING_MINUTES, strict=True)
    }
    for name in commands_by_minutes[MEETING_MINUTES[0]]:
        runs = (
            time_command(context, name, commands[name], minutes)
            for minutes, commands in commands_by_minutes.items()
        )
        yield f"`{name}`", "ten times the input", *runs


CASES = {"tenfold": benchmark_tenfold_input}
