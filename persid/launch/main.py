"""The entry point of `persid train` and `python train.py`."""

import sys
import textwrap
from collections.abc import Sequence

from omegaconf import OmegaConf

from persid.core.console import print_status
from persid.core.errors import PersidError
from persid.launch.api import run_plan
from persid.launch.arguments import parse_arguments
from persid.launch.compose import ConfigComposer
from persid.launch.jobs import Plan, create_plan
from persid.launch.process import configure_memory_management
from persid.launch.summary import format_train_command
from persid.launch.validation import validate_plan

_ERROR_STATUS = 2
_INTERRUPTED_STATUS = 130

_HELP_TEMPLATE = """\
usage: persid train [-m] [--config-dir DIR] [--cfg job] [KEY=VALUE ...]

Trains and evaluates a model, and writes the run to a directory. In a checkout, python train.py
does the same. To identify your own people without an experiment, see persid new.

Select each config group with GROUP=NAME. An asterisk marks the default.
{choices}

Settings:
  dataset.root=PATH    The location of your files. Every dataset except demo requires it.
  model.NAME=VALUE     Sets a parameter of the model, or of each member of a fusion that has it.
  model.face=NAME      Replaces the face member of a fusion; model.voice replaces the other.
  trainer.NAME=VALUE   Is passed to Lightning's Trainer, as in trainer.accelerator=gpu.
  ckpt_path=FILE       Starts training from a Lightning checkpoint.
  seed=N               Seeds the split and the training. The default is 0.
  repeats=N            Repeats the experiment with seeds counting up from seed.
  save_model=false     Saves no model.
  report=false         Writes no report.html.
  report_media=false   Keeps faces and voices out of everything except the saved model.
  threads=N            Limits the threads of each job.
  plugin=FILE          Runs a Python file that defines your own model.
  hydra.run.dir=DIR    Sets the run directory; a sweep takes hydra.sweep.dir. Repeating the
                       command resumes an unfinished run.

Options:
  -m, --multirun       Runs a job for each combination of values, as in model=face_svm,voice_gmm.
  --config-dir DIR     Adds your own configs, such as DIR/model/NAME.yaml, which take precedence.
  --cfg job            Validates and prints the config of each job, and runs nothing.

Examples:
  persid train dataset=folder dataset.root=people
  persid train dataset=folder dataset.root=people model=pretrained protocol=open_set
  persid train dataset=folder dataset.root=people model=voice_campp protocol=trials
  persid train experiment=brno_gmm repeats=10
  persid train -m model=face_svm,voice_gmm seed=0,1,2 hydra/launcher=joblib"""


def main(argv: Sequence[str], owns_process: bool = False) -> int:
    """Run the command and return its exit status: 2 for an error or a failed job of a sweep.

    Args:
        argv: The arguments, without the program name.
        owns_process: Whether the process exits afterwards, so that its settings may be changed.
    """
    if owns_process:
        configure_memory_management()
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    plan = None
    try:
        arguments = parse_arguments(argv)
        if arguments.help:
            print(format_help(ConfigComposer(arguments.config_dir)))
            return 0
        plan = create_plan(arguments)
        if arguments.cfg:
            validate_plan(plan)
            print("---\n".join(OmegaConf.to_yaml(job.config.values) for job in plan.jobs))
            return 0
        return _ERROR_STATUS if any(job_result.error for job_result in run_plan(plan)) else 0
    except PersidError as error:
        print_status(f"error: {error}")
        return _ERROR_STATUS
    except KeyboardInterrupt:
        if plan:
            print_status(f"interrupted; to resume:\n  {_format_resume_command(argv, plan)}")
        return _INTERRUPTED_STATUS


def _format_resume_command(argv: Sequence[str], plan: Plan) -> str:
    prefix = "hydra.run.dir=" if plan.launcher is None else "hydra.sweep.dir="
    arguments = [argument for argument in argv if not argument.startswith(prefix)]
    return format_train_command([*arguments, f"{prefix}{plan.directory}"])


def format_help(composer: ConfigComposer) -> str:
    """Return the help text, listing every option of each config group in `composer`."""
    defaults = composer.compose_config([]).hydra.runtime.choices
    lines = [
        textwrap.fill(
            ", ".join(
                f"{name}*" if name == defaults.get(group) else name
                for name in composer.list_options(group)
            ),
            width=100,
            initial_indent=f"  {group:<21}",
            subsequent_indent=" " * 23,
        )
        for group in [*composer.list_groups(), "hydra/launcher"]
    ]
    return _HELP_TEMPLATE.format(choices="\n".join(lines))
