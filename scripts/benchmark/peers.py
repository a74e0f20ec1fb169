"""The peers, with the same model and priors, as a competent user would write them.

Each function prepares a peer (building is not timed) and returns `fit(seed)`, which gives draws by
chain: a0, c0, sigma_0 and so on, beta_a, beta_c, and a free link's intercept and slope. A tree has
the vectors `centre` and `sigma`. All run 4 chains on the CPUs that igmstan gets.
"""

import subprocess
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jags_model import JagsModel, JagsTree
from problems import Predictor, Problem, TreeProblem

from igmstan._support.cpus import available_cpus
from igmstan.backend.programs import build, load_program
from igmstan.backend.sampling import Sampling, sample

Peer = Callable[[int], dict[str, np.ndarray]]
CHAINS = 4
_POPULATION = ("a0", "c0", "centre", "sigma", "beta_", "intercept", "slope")


def _r_array(name: str, values: np.ndarray) -> str:
    numbers, shape = (",".join(map(str, v)) for v in (values.T.ravel(), values.shape))
    return f"{name} <- structure(c({numbers}), .Dim = c({shape}))\n"


def jags(problem: Problem | TreeProblem, draws: int = 5000, burn_in: int = 1000) -> Peer:
    """Centred."""
    model = JagsTree(problem) if isinstance(problem, TreeProblem) else JagsModel(problem)

    def chain(folder: Path, number: int, seed: int) -> dict[str, np.ndarray]:
        start = model.start(np.random.default_rng([seed, number]))
        (folder / f"{number}.R").write_text(
            f'".RNG.name" <- "base::Mersenne-Twister"\n".RNG.seed" <- {CHAINS * seed + number}\n'
            + "".join(_r_array(*v) for v in start.items())
        )
        monitors = "".join(f"monitor {name}\n" for name in model.monitor)
        (folder / f"{number}.cmd").write_text(
            f"model in model.bug\ndata in data.R\ncompile, nchains(1)\nparameters in {number}.R\n"
            f"initialize\nupdate {burn_in}\n{monitors}update {draws}\ncoda *, stem(out{number})\n"
        )
        subprocess.run(["jags", f"{number}.cmd"], cwd=folder, check=True, capture_output=True)
        values = pd.read_csv(folder / f"out{number}chain1.txt", sep=r"\s+", header=None)[1]
        index = (folder / f"out{number}index.txt").read_text().splitlines()
        nodes = np.array([line.split()[0].partition("[")[0] for line in index])
        table = values.to_numpy().reshape(len(nodes), draws)
        return {name: table[nodes == name].T for name in model.monitor}

    def fit(seed: int) -> dict[str, np.ndarray]:
        with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(available_cpus()) as pool:
            folder = Path(name)
            (folder / "model.bug").write_text(model.text)
            (folder / "data.R").write_text(
                f"J <- {len(problem.n)}\n" + "".join(_r_array(*v) for v in model.arrays.items())
            )
            chains = list(pool.map(lambda number: chain(folder, number, seed), range(CHAINS)))
        return {name: np.stack([own[name] for own in chains]) for name in model.monitor}

    return fit


def nutpie_model(problem: Problem | TreeProblem) -> Any:
    """Non-centred and vectorised, compiled once."""
    import nutpie

    model = _pymc_tree(problem) if isinstance(problem, TreeProblem) else _pymc_model(problem)
    return nutpie.compile_pymc_model(model)


def _pymc_tree(problem: TreeProblem) -> Any:
    import pymc as pm
    import pytensor.tensor as pt

    up, down = problem.up.T, problem.down.T
    with pm.Model() as model:
        centre = pm.Uniform("centre", 0, 1, shape=len(up))
        sigma = pm.HalfNormal("sigma", 1, shape=len(up))
        theta = pm.math.logit(centre) + sigma * pm.Normal("z", shape=(len(problem.n), len(up)))
        cells = pt.exp(theta @ up - pt.softplus(theta) @ (up + down)) @ problem.member
        # The multinomial's kernel, which spares the peer pm.Multinomial's checks at every step.
        pm.Potential("counts", (problem.counts * pt.log(cells)).sum())
    return model


def _pymc_model(problem: Problem) -> Any:
    import pymc as pm
    import pytensor.tensor as pt

    def entropy(p: Any) -> Any:
        return -p * pt.log(p) - (1 - p) * pt.log1p(-p)

    def rates(name: str, centre: Any, predictor: Predictor) -> Any:
        total = pm.math.logit(centre)
        if len(predictor.beta_sd):
            total += predictor.matrix @ pm.Normal(f"beta_{name}", 0, predictor.beta_sd)
        for number, block in enumerate(predictor.blocks):
            effects = sigma[block.spread] * pm.Normal(f"z_{name}{number}", shape=block.size)
            effects = effects if block.size == len(problem.n) else effects[block.level]
            total += effects * block.weight if block.is_slope else effects
        return pt.sigmoid(total)

    with pm.Model() as model:
        centres = {"a": pm.Beta("a0", 1, 2), "c": pm.Uniform("c0", 0, 1)}
        sigma = [pm.HalfNormal(f"sigma_{s}", 1) for s in range(problem.spreads)]
        a, c = (
            rates(name, centre, problem.logits[name]) if problem.logits else centre[None]
            for name, centre in centres.items()
        )
        intercept, slope = -2.37, 9.06
        if problem.free_link:
            intercept = pm.Normal("intercept", intercept, 2)
            slope = pm.LogNormal("slope", np.log(slope), 0.5)
        b = 0.9 * a + c * (1 - a)
        sides = [(0.9, b), (c, b), (0.9 * a / b, a), (0.1 * a / (1 - b), a)]
        gain = pt.stack([entropy((x + y) / 2) - (entropy(x) + entropy(y)) / 2 for x, y in sides], 1)
        log_odds = intercept + slope * gain / gain.sum(axis=1, keepdims=True)
        counts, n = problem.counts.copy(), problem.n[:, None].copy()
        if not problem.logits:
            log_odds, counts, n = log_odds[0], pm.Data("k_data", counts[0]), pm.Data("n", n[0, 0])
        pm.Binomial("k", n=n, logit_p=log_odds, observed=counts)
    return model


def nutpie_peer(compiled: Any, **settings: int) -> Peer:
    """nutpie's defaults, but for `settings`."""
    import nutpie

    def fit(seed: int) -> dict[str, np.ndarray]:
        trace = nutpie.sample(
            compiled,
            chains=CHAINS,
            cores=available_cpus(),
            seed=seed,
            progress_bar=False,
            **settings,
        )
        return {
            k: v.values for k, v in trace.posterior.data_vars.items() if k.startswith(_POPULATION)
        }

    return fit


def plain_stan(problem: Problem) -> Peer:
    """For moderators + (1 | condition), with CmdStan's default build and sampler settings."""
    program = load_program(Path(__file__).with_name("plain.stan"))
    (executable,) = build(replace(program, stanc_flags=(), make_flags=()))
    design, beta_sd, _ = problem.logits["a"]
    values = {"J": len(problem.n), "n": problem.n, "counts": problem.counts}
    values |= {"K": len(beta_sd), "X": design, "beta_sd": beta_sd}
    settings = Sampling(CHAINS, 1000, 1000, 1, 0.8, "diag")
    names = {"a0": "a0", "c0": "c0", "sigma_0": "sigma_a", "sigma_1": "sigma_c"}
    names |= {name: name for name in ("beta_a", "beta_c") if len(beta_sd)}

    def fit(seed: int) -> dict[str, np.ndarray]:
        draws = sample(executable, values, settings, seed, [*names.values()])
        return {name: draws[theirs] for name, theirs in names.items()}

    return fit
