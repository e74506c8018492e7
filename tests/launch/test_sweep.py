import subprocess
import sys
from types import SimpleNamespace

import persid
from persid.launch import execution, launchers


def test_sweep_prints_table_and_writes_report(train, toy, read_json, tmp_path):
    arguments = ["-m", *toy, "report=true", "model.step=2,8", "seed=0,1", "hydra.sweep.dir=a,[é]"]
    status, stdout, _ = train(*arguments)
    assert status == 0
    assert [line.split()[:3] for line in stdout.splitlines()[1:5]] == [
        [str(index), f"model.step={step}", f"seed={seed}"]
        for index, (step, seed) in enumerate([(2, 0), (2, 1), (8, 0), (8, 1)])
    ]
    assert "synthetic" in stdout
    pooled_lines = stdout[stdout.index("seeds pooled") :].splitlines()[2:4]
    assert [line.split()[:4] for line in pooled_lines] == [
        ["0,", "1", "model.step=2", "2"],
        ["2,", "3", "model.step=8", "2"],
    ]
    assert "model.step" in (tmp_path / "a,[é]/report.html").read_text()
    train(*toy, "model.step=8", "seed=1", "hydra.run.dir=single")
    assert read_json("a,[é]/3/metrics.json") == read_json("single/metrics.json")


def test_failed_job_does_not_stop_other_jobs(train, toy, read_json):
    status, stdout, stderr = train("-m", *toy, "model.fault=error,crash,none", "hydra.sweep.dir=s")
    assert status == 2
    lines = stdout.splitlines()
    assert "failed: injected error" in lines[1] and "ZeroDivisionError" in lines[2]
    assert "%" in lines[3]
    assert "2 of 3 jobs failed" in stdout and "Traceback" not in stderr
    statuses = [read_json(f"s/{index}/run.json")["status"] for index in range(3)]
    assert statuses == ["failed", "failed", "finished"]


def test_sweep_resumes_and_accepts_appended_values(train, toy, inject_fault, fit_calls, read_json):
    arguments = ["-m", *toy, "repeats=1,3"]
    train(*arguments, "hydra.sweep.dir=expected")
    inject_fault("interrupt", "repeat2")
    assert train(*arguments, "hydra.sweep.dir=s")[0] == 130
    fit_calls.clear()
    assert train(*arguments, "hydra.sweep.dir=s")[0] == 0
    assert [context.log_prefix for context, _ in fit_calls] == ["repeat2/holdout/"]
    assert read_json("s/1/metrics.json") == read_json("expected/1/metrics.json")
    assert train(*arguments, "repeats=1,3,2", "hydra.sweep.dir=s")[0] == 0
    assert len(fit_calls) == 3


def test_sweep_rejects_directory_of_different_sweep(train, toy, take_snapshot):
    train("-m", *toy, "seed=0,1", "hydra.sweep.dir=s")
    snapshot = take_snapshot("s")
    for arguments in (["-m", "seed=0,5,6", "hydra.sweep.dir=s"], ["hydra.run.dir=s"]):
        status, _, stderr = train(*toy, *arguments)
        assert status == 2 and "choose a new directory" in stderr
    assert take_snapshot("s") == snapshot


def test_sweep_replaces_only_its_own_report(train, toy, tmp_path):
    arguments = ["-m", *toy, "report=true", "hydra.sweep.dir=s"]
    train(*arguments, "model.step=2")
    train(*arguments, "model.step=2,4")
    assert "model.step=4" in (tmp_path / "s/report.html").read_text()
    (tmp_path / "s/report.html").write_text("user content")
    assert "no report for the sweep" in train(*arguments, "model.step=2,4,8")[2]
    assert (tmp_path / "s/report.html").read_text() == "user content"


def test_sweep_rejects_jobs_of_other_code_version(train, toy, take_snapshot, monkeypatch):
    train("-m", *toy, "seed=0,1", "hydra.sweep.dir=s")
    snapshot = take_snapshot("s")
    monkeypatch.setattr(execution, "describe_code", lambda files: {"fingerprint": "edited"})
    status, _, stderr = train("-m", *toy, "seed=0,1,2", "hydra.sweep.dir=s")
    assert status == 2 and "other code" in stderr and take_snapshot("s") == snapshot


def test_finished_sweep_rerun_does_not_import_torch(train, toy, tmp_path):
    arguments = ["-m", *toy, "seed=0,1", "hydra.sweep.dir=s"]
    train(*arguments)
    code = (
        "import sys; from persid.launch.main import main; assert main(sys.argv[1:]) == 0; "
        "assert not {'torch', 'joblib', 'tensorboard', 'matplotlib'} & sys.modules.keys()"
    )
    command = [sys.executable, "-c", code, *arguments, "hydra/launcher=joblib"]
    subprocess.run(command, check=True, cwd=tmp_path)


def test_joblib_launcher_matches_serial_metrics_and_survives_dead_worker(train, toy, read_json):
    arguments = ["-m", *toy, "repeats=2"]
    train(*arguments, "hydra.sweep.dir=serial")
    status, stdout, _ = train(
        *arguments,
        "model.fault=none,kill",
        "hydra/launcher=joblib",
        "hydra.launcher.n_jobs=2",
        "hydra.sweep.dir=parallel",
    )
    assert status == 2 and stdout.count("its process terminated unexpectedly") == 1
    assert read_json("parallel/0/metrics.json") == read_json("serial/0/metrics.json")
    assert read_json("parallel/1/run.json")["status"] == "failed"


def test_windows_worker_exits_with_parent(monkeypatch):
    events = []
    parent = SimpleNamespace(join=lambda: events.append("parent exited"))
    monkeypatch.setattr(launchers, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(launchers.multiprocessing, "parent_process", lambda: parent)
    monkeypatch.setattr(launchers, "os", SimpleNamespace(_exit=events.append))
    launchers._exit_with_parent(1234)
    assert events == ["parent exited", 1]


def test_submitit_launcher_matches_serial_metrics(train, toy, read_json):
    train(*toy, "hydra.run.dir=serial")
    launcher = "hydra/launcher=submitit_local"
    status, stdout, _ = train("-m", *toy, "model.fault=none,error", launcher, "hydra.sweep.dir=s")
    assert status == 2 and "failed: injected error" in stdout
    assert read_json("s/0/metrics.json") == read_json("serial/metrics.json")


def test_train_function_returns_sweep_jobs(toy, tmp_path):
    sweep = persid.train("-m", *toy, "model.fault=none,error", f"hydra.sweep.dir={tmp_path}")
    assert [job.error for job in sweep.jobs] == [None, "injected error"]
    assert "accuracy" in sweep.jobs[0].metrics
