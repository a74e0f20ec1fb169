"""Ratios to the fastest peer, measured in the same run."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import peers
import timings
from measure import WATCHED, smallest_ess, timed, timed_process
from problems import Problem, TreeProblem, formula_problem, pooled_problem, tree_problem
from scipy.special import logit
from workloads import (
    CROSSED,
    MODERATORS,
    SIMULATED,
    TREE,
    crossed_trials,
    distinct_datasets,
    moderated_population,
    population,
    tree_population,
)

import igmstan as igm
from igmstan.inference.regression.population import Population

_PEERS = {
    "nutpie": lambda problem: peers.nutpie_peer(peers.nutpie_model(problem)),
    "JAGS": peers.jags,
    "Plain Stan": peers.plain_stan,
}
_MANY, _SAMPLE = 12_500, 30


class Choice(NamedTuple):
    """How many seeds to run, and the workloads whose names hold one of `words`; with none, all.

    Klauer's groups have no download, so they are a workload only if they are given.
    """

    seeds: int
    words: Sequence[str]
    klauer: igm.Selections | None


class _Workload(NamedTuple):
    """Our call, which takes a seed, and the peers' problem. With no `watched`, all rows count."""

    fit: Callable[..., igm.RegressionFit]
    problem: Callable[[], Problem | TreeProblem]
    watched: Sequence[str] = ()


def _by_formula(data: igm.Selections, formula: str, **options: object) -> _Workload:
    fit = partial(igm.fit_regression, data, formula, design_effect=1, **options)
    return _Workload(fit, partial(formula_problem, data, formula, **options))


def _by_condition(data: igm.Selections) -> _Workload:
    moderators = [column for column in MODERATORS if column in data.columns]
    fit = partial(igm.fit_hierarchical, data, moderators=moderators, design_effect=1)
    formula = " + ".join([*moderators, "(1 | condition)"])
    return _Workload(fit, partial(formula_problem, data, formula), WATCHED)


def _by_tree(data: igm.Selections) -> _Workload:
    fit = partial(igm.fit_hierarchical, data, model=TREE)
    return _Workload(fit, partial(tree_problem, data, TREE))


def regression_workloads(ragni: igm.Selections) -> dict[str, _Workload]:
    within = igm.load_dataset("simulated_within")
    return {
        "Within participants": _by_formula(within, "age * content + (1 | participant)"),
        "Ragni, studies": _by_formula(ragni, "content + (1 | study) + (1 | condition)"),
        "Ragni, free link": _by_formula(ragni, "content + (1 | condition)", link="free"),
        "Crossed, with slopes": _by_formula(igm.read_selections(crossed_trials(40, 12)), CROSSED),
    }


def regression(ragni: igm.Selections, choice: Choice) -> None:
    _compare(regression_workloads(ragni), ["nutpie", "JAGS"], choice)


def hierarchical(ragni: igm.Selections, choice: Choice) -> None:
    content = ragni.columns["content"]
    _compare_hierarchical(
        {
            "Ragni, abstract (43)": ragni[content == "abstract"],
            "Ragni, deontic (26)": ragni[content == "deontic"],
            "Ragni, all (99)": ragni,
            "12 conditions of n = 330": population([330] * 12, 0.4, 0.15, (0.25, 0.55)),
            "Simulated, 34": igm.read_selections(SIMULATED / "simulated_34.csv"),
            "Simulated, 228": igm.read_selections(SIMULATED / "simulated_228.csv"),
        },
        choice,
    )


def fresh(_: igm.Selections, choice: Choice) -> None:
    """Designs unlike the usual ones."""
    _compare_hierarchical(
        {
            "5 conditions": population([40] * 5, 0.3, 0.15, (0.4, 0.6), seed=71),
            "Spreads of 0.01": population([40] * 30, 0.3, 0.15, (0.01, 0.01), seed=72),
            "Spreads of 2": population([40] * 30, 0.3, 0.15, (2, 2), seed=73),
            "n from 1 to 1,000": population(
                np.geomspace(1, 1000, 30).round(), 0.3, 0.15, (0.4, 0.6), seed=74
            ),
            "A factor and a number": moderated_population(36, seed=75),
        },
        choice,
    )


def trees(ragni: igm.Selections, choice: Choice) -> None:
    """Hierarchical fits with one mode. Then the timings with no peer, unless some were chosen."""
    datasets = {
        "Ragni, abstract (43)": ragni[ragni.columns["content"] == "abstract"],
        "Simulated, 12": tree_population([100] * 12, 0.5),
    }
    if choice.klauer is None:
        print("Klauer's groups are left out, since there is no --klauer.")
    else:
        datasets = {f"Klauer ({len(choice.klauer)})": choice.klauer, **datasets}
    _compare({name: _by_tree(data) for name, data in datasets.items()}, ["nutpie", "JAGS"], choice)
    if not choice.words:
        timings.trees(ragni)


def _compare_hierarchical(datasets: dict[str, igm.Selections], choice: Choice) -> None:
    _compare({name: _by_condition(data) for name, data in datasets.items()}, [*_PEERS], choice)


def _compare(workloads: dict[str, _Workload], rivals: Sequence[str], choice: Choice) -> None:
    """Median ESS per second. A peer under half the best one's after its first seed gets no more."""
    words, seeds = [word.lower() for word in choice.words or [""]], range(1, choice.seeds + 1)
    if not (chosen := {k: v for k, v in workloads.items() if any(w in k.lower() for w in words)}):
        raise SystemExit(f"No workload's name holds any of {words}: {[*workloads]}.")
    next(iter(chosen.values())).fit(seed=0)  # builds and imports
    print(f"| Workload | igmstan | {' | '.join(rivals)} | Ratio | Gap | Divergences, reruns |")
    ratios = []
    for name, workload in chosen.items():
        seconds, fits = zip(*(timed(workload.fit, seed=seed) for seed in seeds), strict=True)
        watched = list(workload.watched or fits[0].summary().index)
        rates = np.divide([fit.summary()["ess_bulk"][watched].min() for fit in fits], seconds)
        run, problem = partial(_run, fit=fits[0], watched=watched), workload.problem()
        prepared = [_PEERS[rival](problem) for rival in rivals]
        theirs = [[run(peer, seeds[0])] for peer in prepared]
        best = max(runs[0].rate for runs in theirs)
        for peer, runs in zip(prepared, theirs, strict=True):
            runs += [run(peer, seed) for seed in seeds[1:] if runs[0].rate >= best / 2]
        medians = [np.median([run.rate for run in runs]) for runs in theirs]
        ratios.append(np.median(rates) / max(medians))
        gap = _largest_gap(fits, theirs[np.argmax(medians)])
        trouble = np.sum([(f.diagnostics.divergences, f.diagnostics.reruns) for f in fits], axis=0)
        cells = " | ".join(f"{v:,.{int(v < 10)}f}" for v in (np.median(rates), *medians))
        print(f"| {name} | {cells} | {ratios[-1]:.1f} | {gap:.2f} | {trouble} |", flush=True)
    print(f"Geometric mean of the ratios: {np.exp(np.log(ratios).mean()):.1f}")


class _Run(NamedTuple):
    seconds: float
    draws: dict[str, np.ndarray]

    @property
    def rate(self) -> float:
        return smallest_ess(self.draws) / self.seconds


def _run(peer: peers.Peer, seed: int, fit: igm.RegressionFit, watched: Sequence[str]) -> _Run:
    """A peer's draws become rows of our summary once the clock has stopped."""
    seconds, draws = timed(peer, seed)
    prior, shape = fit.population.prior, next(iter(draws.values())).shape[:2]
    coefficients = np.zeros((*shape, *prior.used.shape))
    for number, name in enumerate(fit.model.parameters):
        if "centre" in draws:  # a tree's, in vectors
            draws[f"{name}0"] = draws["centre"][..., number]
            draws[f"sigma_{number}"] = draws["sigma"][..., number]
        own = [logit(draws[f"{name}0"]), draws.get(f"beta_{name}", np.empty((*shape, 0)))]
        coefficients[:, :, number, prior.used[number]] = np.dstack(own)
    sigma = np.dstack([draws[f"sigma_{s}"] for s in range(len(prior.design.varying))])
    link = sigma[..., :0]
    if prior.free_link:
        intercept, slope = fit.model.link
        link = np.dstack([draws["intercept"] - intercept, np.log(draws["slope"] / slope)])
    named = Population(prior, coefficients, sigma, link, link[..., :0]).named()
    return _Run(seconds, {name: named[name] for name in watched})


def _largest_gap(fits: Sequence[igm.Fit], runs: Sequence[_Run]) -> float:
    """Between our posterior means and SDs and a peer's, in posterior SDs."""
    theirs = pd.DataFrame({k: np.ravel([run.draws[k] for run in runs]) for k in runs[0].draws})
    ours = pd.concat([fit.draws()[theirs.columns] for fit in fits])
    return ((ours.agg(["mean", "std"]) - theirs.agg(["mean", "std"])).abs() / ours.std()).max(None)


def pooled(_: igm.Selections) -> None:
    """One warm fit with 4,000 draws, and many data sets. The peers are timed on a sample."""
    paper, many = igm.load_dataset("oaksford_chater_1994"), distinct_datasets(_MANY)
    compiled = peers.nutpie_model(pooled_problem(paper))
    fitters = {
        "exact": lambda data: igm.fit_bayes(data, method="exact", seed=1),
        "nutpie": lambda data: peers.nutpie_peer(
            compiled.with_data(k_data=data.counts[0].astype("int32"), n=data.n[0].astype("int32"))
        )(1),
        "JAGS": lambda data: peers.jags(pooled_problem(data), draws=1000)(1),
        "NUTS": lambda data: igm.fit_bayes(data, seed=1),
        "MLE": lambda data: igm.fit_mle(data, seed=1),
    }
    fastest_peer = {}
    samples = {
        "the paper's data": [paper] * _SAMPLE,
        "other data": [many[i] for i in range(_SAMPLE)],
    }
    for title, sample in samples.items():
        medians = {}
        for name, fit in fitters.items():
            fit(paper)
            medians[name] = np.median([timed(fit, data)[0] for data in sample])
        fastest_peer[title] = min(medians["nutpie"], medians["JAGS"])
        times = ", ".join(f"{name} {1000 * seconds:.1f} ms" for name, seconds in medians.items())
        print(f"One fit, {title}: {times}; ratio {fastest_peer[title] / medians['exact']:.1f}")

    for estimator in ("bayes", "mle"):
        seconds = np.median([timed(igm.fit_many, many, estimator=estimator)[0] for _ in range(3)])
        ratio = f"; ratio {_MANY * fastest_peer['other data'] / seconds:.0f}"
        print(
            f"{_MANY:,} data sets by {estimator}: {seconds:.1f} s{ratio * (estimator == 'bayes')}"
        )
    code = f"import igmstan, workloads; igmstan.fit_many(workloads.distinct_datasets({_MANY}))"
    peak = timed_process([sys.executable, "-c", code], cwd=Path(__file__).parent)[1]
    print(f"Peak memory for them: {peak:.2f} GB")
