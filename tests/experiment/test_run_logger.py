import io
import pickle
import sys

import numpy as np
import pytest

from persid.core import console
from persid.core.context import Logger
from persid.experiment.run_logger import RunLogger
from persid.experiment.tensorboard_writer import TensorBoardWriter


def test_run_logger_records_only_json_values_and_unique_warnings(tmp_path, capsys):
    logger = RunLogger(console.ProgressReporter())
    with logger.record_fit(TensorBoardWriter(tmp_path), "") as log:
        logger.log_scalar("loss", float("nan"), 0)
        logger.log_scalar("loss", np.float32(0.5), 1)
        logger.log_record("selection", {"ranks": np.arange(2), "gain": float("inf")})
        logger.warn("message")
        logger.warn("message")
    assert log.curves == {"loss": [(1, 0.5)]}
    assert log.records == {"selection": {"ranks": [0, 1], "gain": None}}
    assert capsys.readouterr().err == "warning: message\n"


def test_run_logger_pickles_as_null_logger():
    logger = RunLogger(console.ProgressReporter())
    assert type(pickle.loads(pickle.dumps(logger))) is Logger


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_shows_literal_description_and_latest_loss(monkeypatch, is_terminal):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(console, "_PROGRESS_LINE_INTERVAL_SECONDS", -1)
    monkeypatch.setenv("TERM", "xterm")
    progress = console.ProgressReporter()
    logger = RunLogger(progress)
    for step in logger.track_progress(range(2), "[/bold] task", 2):
        logger.log_scalar("repeat0/holdout/network/loss", 0.25, step)
        if is_terminal:
            progress._display.refresh()
    progress.close()
    assert "[/bold] task" in stream.getvalue() and "loss 0.250" in stream.getvalue()
