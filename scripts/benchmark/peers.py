"""The peers, with the same model and priors, as a competent user would write them.

Each function prepares a peer (building is not timed) and returns `fit(seed)`, which gives draws by
chain. All run 4 chains on the CPUs that igmstan gets.
"""

import re
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from measure import WATCHED

from igmstan import Selections, stan_data
from igmstan._support.cpus import available_cpus
from igmstan.backend.programs import build, load_program
from igmstan.backend.sampling import Sampling, sample

Peer = Callable[[int], dict[str, np.ndarray]]
CHAINS = 4

_JAGS_LIKELIHOOD = """
  for (j in 1:J) {
    b[j] <- 0.9 * a[j] + c[j] * (1 - a[j])
    x[j,1] <- 0.9
    x[j,2] <- c[j]
    x[j,3] <- 0.9 * a[j] / b[j]
    x[j,4] <- 0.1 * a[j] / (1 - b[j])
    for (i in 1:4) {
      m[j,i] <- (x[j,i] + y[j,i]) / 2
      gain[j,i] <- (x[j,i] * log(x[j,i] / m[j,i]) + y[j,i] * log(y[j,i] / m[j,i])
        + (1 - x[j,i]) * log((1 - x[j,i]) / (1 - m[j,i]))
        + (1 - y[j,i]) * log((1 - y[j,i]) / (1 - m[j,i])))
      counts[j,i] ~ dbin(ilogit(-2.37 + 9.06 * gain[j,i] / total[j]), n[j])
    }
    y[j,1] <- b[j]
    y[j,2] <- b[j]
    y[j,3] <- a[j]
    y[j,4] <- a[j]
    total[j] <- sum(gain[j,])
  }
  a0 ~ dbeta(1, 2)
  c0 ~ dunif(0, 1)
  b0 <- 0.9 * a0 + c0 * (1 - a0)
"""
_JAGS_HIERARCHY = """
  sigma_a ~ dnorm(0, 1) T(0,)
  sigma_c ~ dnorm(0, 1) T(0,)
  for (j in 1:J) {
    logit_a[j] ~ dnorm(logit(a0) EFFECTS_a, 1 / sigma_a^2)
    logit_c[j] ~ dnorm(logit(c0) EFFECTS_c, 1 / sigma_c^2)
    a[j] <- ilogit(logit_a[j])
    c[j] <- ilogit(logit_c[j])
  }
"""
_JAGS_EFFECTS = """
  for (k in 1:length(beta_sd)) {
    beta_a[k] ~ dnorm(0, 1 / beta_sd[k]^2)
    beta_c[k] ~ dnorm(0, 1 / beta_sd[k]^2)
  }
"""


def _design(data: Selections, moderators: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """igmstan's own design matrix and prior SDs, so that the model is the same."""
    values = stan_data(data, moderators=moderators)
    return np.array(values.get("X_a", [[]] * len(data))), np.array(values.get("beta_sd_a", []))


def _r_array(name: str, values: np.ndarray) -> str:
    numbers, shape = (",".join(map(str, v)) for v in (values.T.ravel(), values.shape))
    return f"{name} <- structure(c({numbers}), .Dim = c({shape}))\n"


def jags(data: Selections, moderators: Sequence[str] = (), draws: int = 5000) -> Peer:
    """Centred, with 1,000 iterations of burn-in. One condition gets the pooled model."""
    pooled = len(data) == 1
    rest = "a[1] <- a0\nc[1] <- c0" if pooled else _JAGS_HIERARCHY
    watched = WATCHED[:2] if pooled else WATCHED
    arrays = {"n": data.n, "counts": data.counts}
    if moderators:
        arrays["X"], arrays["beta_sd"] = _design(data, moderators)
        rest += _JAGS_EFFECTS
    rest = re.sub(r" EFFECTS_(.)", r" + inprod(X[j,], beta_\1)" if moderators else "", rest)

    def chain(folder: Path, number: int, seed: int) -> np.ndarray:
        start = np.random.default_rng([seed, number]).uniform(0.15, 0.5, 2)
        (folder / f"{number}.R").write_text(
            f'".RNG.name" <- "base::Mersenne-Twister"\n".RNG.seed" <- {CHAINS * seed + number}\n'
            f"a0 <- {start[0]}\nc0 <- {start[1]}\n"
        )
        monitors = "".join(f"monitor {name}\n" for name in watched)
        (folder / f"{number}.cmd").write_text(
            f"model in model.bug\ndata in data.R\ncompile, nchains(1)\nparameters in {number}.R\n"
            f"initialize\nupdate 1000\n{monitors}update {draws}\ncoda *, stem(out{number})\n"
        )
        subprocess.run(["jags", f"{number}.cmd"], cwd=folder, check=True, capture_output=True)
        values = pd.read_csv(folder / f"out{number}chain1.txt", sep=r"\s+", header=None)[1]
        return values.to_numpy().reshape(len(watched), draws)

    def fit(seed: int) -> dict[str, np.ndarray]:
        with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(available_cpus()) as pool:
            folder = Path(name)
            (folder / "model.bug").write_text(f"model {{{_JAGS_LIKELIHOOD}{rest}\n}}")
            (folder / "data.R").write_text(
                f"J <- {len(data)}\n" + "".join(_r_array(*item) for item in arrays.items())
            )
            chains = list(pool.map(lambda number: chain(folder, number, seed), range(CHAINS)))
        return dict(zip(watched, np.swapaxes(chains, 0, 1), strict=True))

    return fit


def nutpie_model(data: Selections, moderators: Sequence[str] = ()) -> Any:
    """Non-centred and vectorised, compiled once. One condition gets the pooled model."""
    import nutpie
    import pymc as pm
    import pytensor.tensor as pt

    def entropy(p: Any) -> Any:
        return -p * pt.log(p) - (1 - p) * pt.log1p(-p)

    design, beta_sd = _design(data, moderators)
    with pm.Model() as model:
        a0, c0 = pm.Beta("a0", 1, 2), pm.Uniform("c0", 0, 1)
        pm.Deterministic("b0", 0.9 * a0 + c0 * (1 - a0))
        a, c = a0[None], c0[None]
        if len(data) > 1:
            a, c = (
                pt.sigmoid(
                    pm.math.logit(centre)
                    + (design @ pm.Normal(f"beta_{name}", 0, beta_sd) if moderators else 0)
                    + pm.HalfNormal(f"sigma_{name}", 1) * pm.Normal(f"z_{name}", shape=len(data))
                )
                for name, centre in (("a", a0), ("c", c0))
            )
        b = 0.9 * a + c * (1 - a)
        sides = [(0.9, b), (c, b), (0.9 * a / b, a), (0.1 * a / (1 - b), a)]
        gain = pt.stack([entropy((x + y) / 2) - (entropy(x) + entropy(y)) / 2 for x, y in sides], 1)
        log_odds = -2.37 + 9.06 * gain / gain.sum(axis=1, keepdims=True)
        counts, n = data.counts.copy(), data.n[:, None].copy()
        if len(data) == 1:
            log_odds, counts, n = log_odds[0], pm.Data("k_data", counts[0]), pm.Data("n", n[0, 0])
        pm.Binomial("k", n=n, logit_p=log_odds, observed=counts)
    return nutpie.compile_pymc_model(model)


def nutpie_peer(compiled: Any) -> Peer:
    """nutpie's defaults."""
    import nutpie

    def fit(seed: int) -> dict[str, np.ndarray]:
        trace = nutpie.sample(
            compiled, chains=CHAINS, cores=available_cpus(), seed=seed, progress_bar=False
        )
        return {name: trace.posterior[name].values for name in WATCHED if name in trace.posterior}

    return fit


def plain_stan(data: Selections, moderators: Sequence[str] = ()) -> Peer:
    """CmdStan's default build and default sampler settings."""
    program = load_program(Path(__file__).with_name("plain.stan"))
    (executable,) = build(replace(program, stanc_flags=(), make_flags=()))
    design, beta_sd = _design(data, moderators)
    values = {"J": len(data), "n": data.n, "counts": data.counts}
    values |= {"K": len(beta_sd), "X": design, "beta_sd": beta_sd}
    settings = Sampling(CHAINS, 1000, 1000, 1, 0.8, "diag")
    return lambda seed: sample(executable, values, settings, seed, WATCHED)
