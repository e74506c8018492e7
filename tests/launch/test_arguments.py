from hypothesis import given
from hypothesis import strategies as st

from persid.launch.arguments import quote_path, unquote_path
from persid.launch.compose import parse_override
from persid.launch.overrides import resolve_interpolations


def test_quote_path_round_trips_any_existing_path(tmp_path):
    @given(st.text("aé ,[]=(){}$'\"\\:~*?", min_size=1, max_size=8), st.booleans())
    def check_round_trip(name, is_sweep):
        (tmp_path / name).mkdir(exist_ok=True)
        override = quote_path(f"dataset.root={tmp_path / name}", is_sweep)
        for text in (override, quote_path(unquote_path(override), is_sweep)):
            values = resolve_interpolations({"root": parse_override(text).value()})
            assert values == {"root": str(tmp_path / name)}

    check_round_trip()


def test_path_sweep_splits_only_between_paths(create_jobs, tmp_path):
    (tmp_path / "a,b").mkdir()
    jobs = create_jobs("-m", "dataset=folder", f"dataset.root={tmp_path}/a,b,{tmp_path}/é")
    roots = [job.config.values["dataset"]["root"] for job in jobs]
    assert roots == [f"{tmp_path}/a,b", f"{tmp_path}/é"]


def test_optional_path_sweep_accepts_null(create_jobs, tmp_path):
    jobs = create_jobs("-m", f"ckpt_path=null,{tmp_path}/é.ckpt")
    assert [job.config.values["ckpt_path"] for job in jobs] == [None, f"{tmp_path}/é.ckpt"]
