"""Batches of other models. Under independence, each estimate is known from its card's count."""

import numpy as np
import pandas as pd
import pytest
from helpers import BITS, IGMSTAN, PATTERNS, long_table, run

import igmstan as igm
from igmstan.batch.worker import run_pieces
from igmstan.inference.any_model.posterior import sampled_columns

NAMES = ["g_p", "g_not_p", "g_q", "g_not_q"]
GAIN = igm.stan_include_path() / "examples" / "probability_gain.stanfunctions"


def pattern_table(datasets, rates=([0.8, 0.2, 0.5, 0.3],), n=100):
    """Each data set has a condition for each row of rates."""
    cells = np.where(BITS, own := np.array(rates)[:, None], 1 - own).prod(axis=-1)
    counts = np.random.default_rng(1).multinomial(n, np.tile(cells, (datasets, 1)))
    names = np.repeat([f"set {number}" for number in range(datasets)], len(rates))
    return pd.DataFrame(counts, columns=PATTERNS).assign(dataset=names, n=n)


def selected(table):
    return table[PATTERNS].to_numpy() @ BITS


def test_maxima_through_local_processes(tmp_path):
    table = pattern_table(45)
    igm.run_batch(table, tmp_path, estimator="mle", model="independence", workers=2)
    assert len(list((tmp_path / "results").iterdir())) == 3
    assert igm.collect_batch(tmp_path)[NAMES].to_numpy() == pytest.approx(
        selected(table) / 100, 1e-4
    )


def test_posteriors_are_ranked_and_saved(tmp_path):
    table = pattern_table(2).assign(
        true_g_p=0.01, true_g_not_p=0.99, true_g_q=0.5, true_g_not_q=0.3
    )
    igm.run_batch(
        table, tmp_path, model="independence", ranks=True, save_fits=True, workers=1, seed=1
    )
    found = igm.collect_batch(tmp_path)
    means = found[[f"{name}_mean" for name in NAMES]].to_numpy()
    assert means == pytest.approx((selected(table) + 1) / 102, abs=0.004)
    assert found[["g_p_rank", "g_not_p_rank"]].to_numpy().tolist() == [[0, 99]] * 2
    assert igm.load_fit(tmp_path / found["file"][1]).summary()["mean"].tolist() == [*means[1]]


def test_an_unconverged_row_is_not_ok(tmp_path, monkeypatch):
    def second_fails(*arguments):
        return sampled_columns(*arguments) | {"unconverged": np.array([False, True])}

    monkeypatch.setattr("igmstan.estimators.bayes.sampled_columns", second_fails)
    state = igm.run_batch(pattern_table(2), tmp_path, model="independence", workers=1)
    found = igm.collect_batch(tmp_path)
    assert found["status"].tolist() == ["ok", "unconverged"] and state.problems == 1
    assert found["reason"][0] == "" and "did not converge" in found["reason"][1]


def test_data_that_a_tree_cannot_fit_are_bad_and_change_no_other_row(tmp_path):
    never_q = igm.read_tree("independence", "g_q=0")
    table, files = pattern_table(2, [[0.8, 0.2, 0, 0.3]]), tmp_path / "files"
    files.mkdir()
    table[:1].to_csv(files / "1.csv", index=False)
    table[1:].assign(n=101, **{"0010": 1}).to_csv(files / "2.csv", index=False)
    long_table(1, 1).to_csv(files / "3.csv", index=False)
    igm.run_batch(files, tmp_path / "all", model=never_q, workers=1)
    found = igm.collect_batch(tmp_path / "all")
    assert (
        found["status"].tolist() == ["ok", "bad", "bad"] and found["unconverged"].dtype == "boolean"
    )
    assert "Pattern 0010" in found["reason"][1] and "16 answer patterns" in found["reason"][2]
    assert found["g_p"][0] == igm.fit_many(table[:1], model=never_q)["g_p"].item()

    with pytest.raises(igm.InputError, match="needs the 16 answer patterns"):
        igm.run_batch(long_table(2, 1), tmp_path / "none", model=never_q)
    assert not (tmp_path / "none").exists()


def test_only_the_same_model_resumes(tmp_path):
    def batch(model):
        return igm.run_batch(pattern_table(1), tmp_path / "out", estimator="mle", model=model)

    def written(name, text):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    lines = "\n".join(f"t {k} {'0.125*u' if k < '1000' else '0.125*(1-u)'}" for k in PATTERNS)
    batch(igm.read_tree(written("mine.eqn", lines)))
    assert batch(igm.read_tree(written("renamed.eqn", lines))).missing == 0
    flipped = lines.replace("*u", "*U").replace("(1-u)", "u").replace("U", "(1-u)")
    others = {
        "the model was the tree mine and is now the information gain model.": "information_gain",
        "the priors of the tree mine have": igm.read_tree(
            tmp_path / "mine.eqn", priors={"u": (2, 2)}
        ),
        "the equations of the tree mine have": igm.read_tree(written("mine.eqn", flipped)),
    }
    for message, model in others.items():
        with pytest.raises(igm.InputError, match=message):
            batch(model)


def test_a_shard_does_not_build_a_stan_file(tmp_path):
    long_table(2, 1).to_csv(tmp_path / "long.csv", index=False)
    model = ["--model", GAIN, "--parameters", "a", "c", "--shard", "1/2"]
    command = [*IGMSTAN, "batch", "long.csv", "out", *model]
    result = run(*command, cwd=tmp_path, IGMSTAN_CACHE=tmp_path / "cache", IGMSTAN_OFFLINE=1)
    assert result.returncode == 1 and "a worker never builds" in result.stderr


def test_a_worker_that_lacks_a_stan_models_program_blames_no_data_set(tmp_path, monkeypatch):
    model, folder = igm.read_stan_model(GAIN, ["a", "c"], priors={"a": (1, 2)}), tmp_path / "out"
    # The second share of one piece is empty, so this only writes the plan.
    igm.run_batch(long_table(2, 1), folder, estimator="mle", model=model, shard="2/2")
    monkeypatch.setenv("IGMSTAN_CACHE", str(tmp_path / "cache"))
    with pytest.raises(igm.BackendError, match="a worker never builds"):
        run_pieces(str(folder), [0], None, 1)
    assert igm.batch_status(folder).missing == 2


@pytest.mark.slow
def test_a_stan_model_through_local_processes(tmp_path):
    model, table = igm.read_stan_model(GAIN, ["a", "c"], priors={"a": (1, 2)}), long_table(2, 1)
    igm.run_batch(table, tmp_path, estimator="mle", model=model, save_fits=True, workers=2)
    alone = igm.fit_many(table, estimator="mle", model=model)
    assert igm.collect_batch(tmp_path)["g_squared"].tolist() == pytest.approx(
        alone["g_squared"].tolist()
    )


@pytest.mark.slow
def test_formulas_of_a_tree_through_local_processes(tmp_path):
    rates = [[0.9, 0.2, 0.5, 0.3]] * 2 + [[0.5, 0.2, 0.5, 0.3]] * 2
    table = pattern_table(2, rates, 200).assign(hint=["no", "no", "yes", "yes"] * 2)
    options = {"model": "independence", "workers": 2, "seed": 1}
    questions = {"term": "hint", "hypothesis": "g_p[hint=no] > g_p[hint=yes]"}
    for name, text in questions.items():
        igm.run_batch(table, tmp_path / name, formula="hint", **{name: text}, **options)
    assert igm.collect_batch(tmp_path / "term")["log_bayes_factor"].gt(20).all()
    found = igm.collect_batch(tmp_path / "hypothesis")
    assert found["posterior_probability"].gt(0.99).all()
    assert found["g_q_width"].tolist() == pytest.approx([2 * 1.96 * 0.5 / 20] * 2, abs=0.01)
    igm.run_batch(table, tmp_path / "each", estimator="hierarchical", **options)
    found = igm.collect_batch(tmp_path / "each")
    assert (found["sigma_g_p"] > 3 * found["sigma_g_q"]).all()
