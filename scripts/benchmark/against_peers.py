"""Ratios to the fastest peer, measured in the same run."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import peers
from measure import WATCHED, our_ess_per_second, smallest_ess, timed, timed_process
from workloads import MODERATORS, SIMULATED, distinct_datasets, moderated_population, population

import igmstan as igm

SEEDS = (1, 2, 3)
_MANY, _SAMPLE = 12_500, 30


def hierarchical(ragni: igm.Selections) -> None:
    content = ragni.columns["content"]
    _compare(
        {
            "Ragni, abstract (43)": ragni[content == "abstract"],
            "Ragni, deontic (26)": ragni[content == "deontic"],
            "Ragni, all (99)": ragni,
            "12 conditions of n = 330": population([330] * 12, 0.4, 0.15, (0.25, 0.55)),
            "Simulated, 34": igm.read_selections(SIMULATED / "simulated_34.csv"),
            "Simulated, 228": igm.read_selections(SIMULATED / "simulated_228.csv"),
        }
    )


def fresh(_: igm.Selections) -> None:
    """Designs unlike the usual ones."""
    _compare(
        {
            "5 conditions": population([40] * 5, 0.3, 0.15, (0.4, 0.6), seed=71),
            "Spreads of 0.01": population([40] * 30, 0.3, 0.15, (0.01, 0.01), seed=72),
            "Spreads of 2": population([40] * 30, 0.3, 0.15, (2, 2), seed=73),
            "n from 1 to 1,000": population(
                np.geomspace(1, 1000, 30).round(), 0.3, 0.15, (0.4, 0.6), seed=74
            ),
            "A factor and a number": moderated_population(36, seed=75),
        }
    )


def _compare(workloads: dict[str, igm.Selections]) -> None:
    """Median ESS per second. A peer under half the best one's after its first seed gets no more."""
    our_ess_per_second(igm.load_dataset("simulated_counts"), 0)
    print("| Workload | igmstan | nutpie | JAGS | Plain Stan | Ratio | Gap | Divergences, reruns |")
    ratios = []
    for name, data in workloads.items():
        moderators = [column for column in MODERATORS if column in data.columns]
        ours = [our_ess_per_second(data, seed, moderators=moderators) for seed in SEEDS]
        rates, fits = zip(*ours, strict=True)
        rivals = [
            peers.nutpie_peer(peers.nutpie_model(data, moderators)),
            peers.jags(data, moderators),
            peers.plain_stan(data, moderators),
        ]
        theirs = [[_Run(*timed(peer, SEEDS[0]))] for peer in rivals]
        best = max(runs[0].rate for runs in theirs)
        for peer, runs in zip(rivals, theirs, strict=True):
            runs += [_Run(*timed(peer, seed)) for seed in SEEDS[1:] if runs[0].rate >= best / 2]
        medians = [np.median([run.rate for run in runs]) for runs in theirs]
        ratios.append(np.median(rates) / max(medians))
        gap = _largest_gap(fits, theirs[np.argmax(medians)])
        trouble = np.sum([(f.diagnostics.divergences, f.diagnostics.reruns) for f in fits], axis=0)
        cells = " | ".join(f"{median:,.0f}" for median in (np.median(rates), *medians))
        print(f"| {name} | {cells} | {ratios[-1]:.1f} | {gap:.2f} | {trouble} |", flush=True)
    print(f"Geometric mean of the ratios: {np.exp(np.log(ratios).mean()):.1f}")


class _Run(NamedTuple):
    seconds: float
    draws: dict[str, np.ndarray]

    @property
    def rate(self) -> float:
        return smallest_ess(self.draws) / self.seconds


def _largest_gap(fits: Sequence[igm.Fit], runs: Sequence[_Run]) -> float:
    """Between our posterior means and SDs and a peer's, in posterior SDs."""
    ours = pd.concat([fit.draws()[list(WATCHED)] for fit in fits])
    theirs = pd.DataFrame({k: np.ravel([run.draws[k] for run in runs]) for k in WATCHED})
    return ((ours.agg(["mean", "std"]) - theirs.agg(["mean", "std"])).abs() / ours.std()).max(None)


def pooled(_: igm.Selections) -> None:
    """One warm fit with 4,000 draws, and many data sets. The peers are timed on a sample."""
    paper, many = igm.load_dataset("oaksford_chater_1994"), distinct_datasets(_MANY)
    compiled = peers.nutpie_model(paper)
    fitters = {
        "exact": lambda data: igm.fit_bayes(data, method="exact", seed=1),
        "nutpie": lambda data: peers.nutpie_peer(
            compiled.with_data(k_data=data.counts[0].astype("int32"), n=data.n[0].astype("int32"))
        )(1),
        "JAGS": lambda data: peers.jags(data, draws=1000)(1),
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
        seconds = np.median([timed(igm.fit_many, many, estimator=estimator)[0] for _ in SEEDS])
        ratio = f"; ratio {_MANY * fastest_peer['other data'] / seconds:.0f}"
        print(
            f"{_MANY:,} data sets by {estimator}: {seconds:.1f} s{ratio * (estimator == 'bayes')}"
        )
    code = f"import igmstan, workloads; igmstan.fit_many(workloads.distinct_datasets({_MANY}))"
    peak = timed_process([sys.executable, "-c", code], cwd=Path(__file__).parent)[1]
    print(f"Peak memory for them: {peak:.2f} GB")
