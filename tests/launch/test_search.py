import pytest

SEARCH = ["search=custom", "search.trials=14", "model.noise=tag(log,interval(0.001,1))"]


def test_search_never_fits_on_test_samples(train, toy, fit_calls, read_json):
    assert train(*toy, *SEARCH, "model.step=choice(2,4,8)", "hydra.run.dir=run")[0] == 0
    assert not any("session-4" in name for _, names in fit_calls for name in names)
    assert [len(names) for _, names in fit_calls] == [20] * (len(fit_calls) - 1) + [30]
    trials = read_json("run/run.json")["records"]["repeat0/holdout/search"]["trials"]
    states = [trial["state"] for trial in trials]
    assert len(states) == 14 and "pruned" in states and len(fit_calls) < 14 * 3 + 1
    losses = [trial["figures"]["min_cllr"][0] for trial in trials if trial["state"] == "complete"]
    metrics = read_json("run/metrics.json")
    assert metrics["val_min_cllr"]["mean"] == pytest.approx(min(losses))
    low, high = metrics["val_accuracy"]["ci95"]
    assert high - low > 0.1, "ten samples per fold give a wide interval"


def test_resumed_search_samples_same_trials(train, toy, inject_fault, fit_calls, read_json):
    train(*toy, *SEARCH, "hydra.run.dir=expected")
    fit_count = len(fit_calls)
    fit_calls.clear()
    inject_fault("interrupt", "search/2")
    assert train(*toy, *SEARCH, "hydra.run.dir=run")[0] == 130
    assert train(*toy, *SEARCH, "hydra.run.dir=run")[0] == 0
    assert len(fit_calls) == fit_count
    assert read_json("run/run.json")["records"] == read_json("expected/run.json")["records"]


def test_failed_trial_does_not_stop_search(train, toy, read_json):
    arguments = ["search=custom", "search.trials=6", "model.fault=none,error"]
    status, stdout, _ = train(*toy, *arguments, "hydra.run.dir=run")
    assert status == 0 and "injected error" in stdout
    trials = read_json("run/run.json")["records"]["repeat0/holdout/search"]["trials"]
    assert {trial["state"] for trial in trials} == {"complete", "fail"}
