"""An option that would have no effect is refused."""

import pandas as pd
import pytest
from helpers import CARDS, ROOT, long_table

import igmstan as igm
from igmstan.cli import main

COUNTS, TRIALS = (ROOT / "data" / f"simulated_{name}.csv" for name in ("counts", "trials"))
ONE = ([22, 4, 15, 6], 25)
LONG = long_table(2, 4).assign(dose=range(8))
HIERARCHICAL = {"estimator": "hierarchical"}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    pd.DataFrame([ONE[0]], columns=CARDS).assign(n=25).to_excel("in/book.xlsx", index=False)
    yield
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("function", "arguments", "others", "option"),
    [
        (igm.fit_bayes, ONE, {"method": "exact"}, {"warmup": 500}),
        (igm.fit_bayes, ONE, {"method": "exact"}, {"thin": 2}),
        (igm.fit_bayes, ONE, {"method": "exact"}, {"target_accept": 0.9}),
        (igm.fit_many, ONE, {"estimator": "mle"}, {"prior": "jeffreys"}),
        (igm.fit_hierarchical, [COUNTS], {}, {"moderated": "c"}),
        (igm.fit_hierarchical, [COUNTS], {}, {"factor_scale": 2}),
        (igm.fit_hierarchical, [COUNTS], {"moderators": "content"}, {"numeric_scale": 2}),
        (igm.fit_hierarchical, [LONG], {"moderators": "dose"}, {"factor_scale": 2}),
        (igm.compare_groups, [TRIALS, "condition"], {}, {"sigma_scale": 2}),
        (igm.group_differences, [COUNTS, "content"], {}, {"prior": "jeffreys"}),
        (igm.read_selections, ["in/book.xlsx"], {}, {"delimiter": ";"}),
        (igm.read_selections, ["in/book.xlsx"], {}, {"encoding": "cp1252"}),
        (igm.read_selections, [COUNTS], {}, {"sheet": "data"}),
        (igm.read_selections, [COUNTS], {}, {"participant": "experiment"}),
        (igm.read_selections, [COUNTS], {}, {"cards": {"A": "q"}}),
        (igm.read_selections, [COUNTS], {"layout": "counts"}, {"chosen": "content"}),
        (igm.read_selections, [TRIALS], {"layout": "trials"}, {"n_column": "participant"}),
        (igm.run_batch, [LONG, "out"], {}, {"draws": 50}),
        (igm.run_batch, [LONG, "out"], {"save_fits": True}, {"warmup": 50}),
        (igm.run_batch, [LONG, "out"], {}, {"time_limit": 5}),
        (igm.run_batch, [LONG, "out"], {"estimator": "mle"}, {"ranks": True}),
        (igm.run_batch, [igm.read_selections(LONG), "out"], {}, {"ranks": True}),
        (igm.run_batch, [LONG, "out"], HIERARCHICAL, {"moderated": "a"}),
        (igm.run_batch, [LONG, "out"], HIERARCHICAL | {"moderators": "dose"}, {"factor_scale": 2}),
        (igm.run_batch, ["in", "out"], {}, {"dataset_column": "study"}),
        (igm.recovery_study, [0.3, 0.4], {}, {"sigma_a": 1}),
        (igm.recovery_study, [0.3, 0.4], {}, {"save_fits": True}),
        (igm.recovery_study, [0.3, 0.4], {}, {"time_limit": 5}),
        (igm.recovery_study, [0.3, 0.4], {"estimators": "mle"}, {"prior": "jeffreys"}),
        (igm.calibration_study, [], {}, {"level": 0.9}),
    ],
)
def test_it_is_refused_by_name(function, arguments, others, option):
    with pytest.raises(igm.InputError, match=f"option `{next(iter(option))}`"):
        function(*arguments, **others, **option)


@pytest.mark.parametrize("more", [["--shard", "1/2"], ["--slurm", "--no-wait"]])
def test_an_output_that_may_never_be_written(capsys, more):
    assert main(["batch", "in", "out", "--output", "table.csv", *more]) == 2
    assert "`output` has no effect" in capsys.readouterr().err


def test_an_option_that_serves_a_part_of_the_work_is_accepted(tmp_path):
    reading = {"reading": {"delimiter": ";"}}
    with pytest.raises(igm.InputError, match="`delimiter` has no effect"):
        igm.run_batch("in", "out", **reading)
    (tmp_path / "in" / "text.csv").write_text("n;p;not_p;q;not_q\n25;22;4;15;6\n")
    assert igm.run_batch("in", "mixed", **reading).outcomes == {"ok": 2}
    both = {"prior": "jeffreys", "interval": "wald", "replicates": 5, "workers": 1, "seed": 1}
    assert igm.recovery_study(0.3, 0.4, 50, **both).summary()["failures"].eq(0).all()
