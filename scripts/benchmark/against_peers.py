"""Ratios to the fastest peer, measured in the same run."""

import sys
from pathlib import Path

import numpy as np
import peers
from measure import (
    SIMULATED,
    distinct_datasets,
    our_ess_per_second,
    population,
    smallest_ess,
    timed,
    timed_process,
)

import igmstan as igm

SEEDS = (1, 2, 3)
_MANY, _SAMPLE = 12_500, 30


def hierarchical(ragni: igm.Selections) -> None:
    """Median ESS per second. A peer under half the best one's after its first seed gets no more."""
    content = ragni.columns["content"]
    workloads = {
        "Ragni, abstract (43)": ragni[content == "abstract"],
        "Ragni, deontic (26)": ragni[content == "deontic"],
        "Ragni, all (99)": ragni,
        "12 conditions of n = 330": population([330] * 12, 0.4, 0.15, (0.25, 0.55)),
        "Simulated, 34": igm.read_selections(SIMULATED / "simulated_34.csv"),
        "Simulated, 228": igm.read_selections(SIMULATED / "simulated_228.csv"),
    }
    our_ess_per_second(workloads["Simulated, 34"], 0)
    print("| Workload | igmstan | nutpie | JAGS | Plain Stan | Ratio | Our divergences, reruns |")
    for name, data in workloads.items():
        rates, fits = zip(*(our_ess_per_second(data, seed) for seed in SEEDS), strict=True)
        rivals = [
            peers.nutpie_peer(peers.nutpie_model(data)),
            peers.jags(data),
            peers.plain_stan(data),
        ]
        theirs = [[_rate(peer, SEEDS[0])] for peer in rivals]
        best = max(theirs)[0]
        for peer, found in zip(rivals, theirs, strict=True):
            found += [_rate(peer, seed) for seed in SEEDS[1:] if found[0] >= best / 2]
        medians = [np.median(found) for found in (rates, *theirs)]
        trouble = np.sum([(f.diagnostics.divergences, f.diagnostics.reruns) for f in fits], axis=0)
        cells = " | ".join(f"{median:,.0f}" for median in medians)
        print(f"| {name} | {cells} | {medians[0] / max(medians[1:]):.1f} | {trouble} |", flush=True)


def _rate(peer: peers.Peer, seed: int) -> float:
    seconds, draws = timed(peer, seed)
    return smallest_ess(draws) / seconds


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
    code = f"import igmstan, measure; igmstan.fit_many(measure.distinct_datasets({_MANY}))"
    peak = timed_process([sys.executable, "-c", code], cwd=Path(__file__).parent)[1]
    print(f"Peak memory for them: {peak:.2f} GB")
