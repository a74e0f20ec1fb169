"""The pooled Bayesian fit, by NUTS or by quadrature."""

import math
from collections.abc import Collection, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
from scipy.special import chdtrc, expit, logit

from igmstan._support.arrays import ArrayLike, Columns
from igmstan._support.seeds import random_stream, resolve_seed
from igmstan.fits.bayes import BayesFit
from igmstan.inference.draw_summaries import describe_draws
from igmstan.inference.nuts import MIN_ESS, Chains, Diagnostics, Request
from igmstan.inference.samplers import sample_pooled
from igmstan.inference.two_parameter.exact import (
    exact_columns,
    exact_posterior,
    prior_sds,
    result_columns,
)
from igmstan.inference.two_parameter.quadrature.joint import draw_logits
from igmstan.models.model import Model, TwoParameterModel, two_parameter
from igmstan.models.priors import BetaPrior, estimate_kind, has_mode, resolve_prior
from igmstan.options import (
    DEFAULT_EPSILON,
    DEFAULT_LEVEL,
    DEFAULT_LINK,
    Link,
    check_choice,
    refuse_unused,
)
from igmstan.selections.data import Selections
from igmstan.selections.reading.read import Data, as_selections
from .estimator import UNINFORMED, Pool, PooledEstimator, announced

# Monte Carlo errors by which the chains may differ from the quadrature.
_ALLOWED_ERRORS = 5


def fit_bayes(
    data: Data,
    n: ArrayLike | None = None,
    *,
    prior: str | BetaPrior = "uniform",
    method: str = "nuts",
    epsilon: float = DEFAULT_EPSILON,
    link: Link = DEFAULT_LINK,
    design_effect: float | None = None,
    level: float = DEFAULT_LEVEL,
    chains: int = 4,
    warmup: int | None = None,
    draws: int | None = None,
    thin: int = 1,
    target_accept: float | None = None,
    seed: int | None = None,
) -> BayesFit:
    """Find the posterior of one (a, b). Several conditions are pooled.

    Args:
        data: Selections, a DataFrame, a file, or counts for p, not-p, q, not-q.
        n: the number of participants, when `data` is counts.
        prior: "uniform" (the paper's), "jeffreys" or a BetaPrior.
        method: "nuts", or "exact" for quadrature with independent draws. Chains that disagree
            with the quadrature are replaced by it.
        epsilon: the rule's exception rate, Pr(not-q | p).
        link: the intercept and slope from a card's share of the gain to its log odds.
        design_effect: what to divide the counts and n by, since answers go together. By default it
            is estimated from trials or patterns, and is 1 for card counts, as in the paper.
        level: the probability of the equal-tailed intervals.
        chains, warmup, draws, thin, target_accept: for NUTS; `draws` (1,000) counts those kept
            from each chain. A run that fails its checks is repeated, changing only options that
            were left unset. The exact method makes `chains` × `draws` draws, and takes no other.
        seed: the same seed gives the same result.

    Returns: the posterior's summaries and draws, and its marginal likelihood.

    >>> fit = igm.fit_bayes([754, 137, 522, 215], 845, seed=1)
    >>> fit.summary().loc["b", ["estimate", "lower", "upper"]].round(2).tolist()
    [0.31, 0.29, 0.33]
    """
    return announced(Bayes(locals()).fit(as_selections(data, n), resolve_seed(seed)))


class Bayes(PooledEstimator):
    """The estimator of `fit_bayes`. Where quadrature can solve the model, it checks the chains."""

    has_draws = True

    def __init__(self, options: Mapping[str, Any], model: Model | None = None) -> None:
        super().__init__(options, model)
        self.prior, self.request = resolve_prior(options["prior"]), Request.of(options)
        self.request.check_memory(len(self.model.parameters))
        self.estimate = estimate_kind(self.model, self.prior)
        self.runs_chains = check_choice("method", options["method"], ("nuts", "exact")) == "nuts"
        self.vectorised = not self.runs_chains
        if self.runs_chains:
            self.program = "pooled"
        else:
            two_parameter(self.model, "The exact method")
            unused = {name: options[name] for name in ("warmup", "thin", "target_accept")}
            refuse_unused(fit_bayes, "with the exact method, which runs no chains", **unused)
        if self.model.uses_map and not has_mode(self.prior):
            self.notes = (
                "Under this prior the marginal density is unbounded at an edge, so no MAP exists "
                "and the estimates are medians.",
            )

    def refuse_idle_options(self, kinds: Collection[str], *, keeps_fits: bool) -> None:
        if not keeps_fits:
            sizes = {"chains": self.request.chains, "draws": self.request.draws}
            refuse_unused(fit_bayes, "in a batch that keeps no draws", **sizes)

    def prior_sds(self) -> Mapping[str, float]:
        return prior_sds(self.model, self.prior)

    def solve(self, pool: Pool) -> Columns:
        model = two_parameter(self.model, "The exact method")
        columns = exact_columns(model, self.prior, self.level, *pool.effective)
        return self._judged(columns, pool, "exact")

    def _judged(self, columns: Columns, pool: Pool, method: str) -> Columns:
        """With the test of misfit, and whether the data said little."""
        # The posterior mean fits no better than the maximum, so the cells' own df are cautious.
        # It may lie between two modes, so its G² is capped at a typical draw's: the peak's plus
        # one for each parameter.
        log_cells, size = self.model.log_cells(columns["_logits"]).swapaxes(0, 1), len(pool.totals)
        at_mean, at_peak = self.model.family.g_squared(*pool.effective, log_cells)
        g_squared = np.minimum(at_mean, at_peak + len(self.model.parameters)).clip(0)
        vague = [columns[f"{name}_sd"] > UNINFORMED * sd for name, sd in self.prior_sds().items()]
        return columns | {
            "g_squared": g_squared,
            "p_value": chdtrc(self.model.free_cells, g_squared),
            "weakly_identified": np.any([np.zeros(size), *vague], axis=0),
            "method": np.full(size, method),
            "estimate": np.full(size, self.estimate),
        }

    def fit(self, data: Selections, seed: int) -> BayesFit:
        model, prior, pool, notes = self.model, self.prior, self.pool(data), []
        random, run = random_stream(seed, "bayes", pool.totals.counts_key), None
        row, solved = Columns(), {}
        if self.runs_chains:
            run = sample_pooled(model, prior, pool.effective, self.request, random)
            notes = run.notes
        attempts = run.diagnostics.attempts if run else ()
        if isinstance(model, TwoParameterModel):
            posterior = solved["_exact"] = exact_posterior(
                model, prior, self.level, *pool.effective
            )
            row = result_columns(model, prior, posterior.summaries, *pool.effective)
            if run and (reason := _reason_to_distrust(run, row, self.level)):
                notes += [f"{reason} This is the exact posterior, by quadrature, in their place."]
                run = None
        if run:
            theta, diagnostics = run.draws["theta"], run.diagnostics
            row = _with_draws(row, run, self.level)
            sampling = asdict(attempts[-1].sampling)
        else:
            sampling = dict(zip(("chains", "draws"), self.request.shape, strict=True))
            size = math.prod(self.request.shape)
            theta = draw_logits(posterior.integral, size, random).reshape(*self.request.shape, 2)
            diagnostics = Diagnostics.independent(size, attempts)
        method = "nuts" if run else "exact"
        parts = self.parts_of_fit(pool, self._judged(row, pool, method))
        parts["settings"] |= {"prior": str(prior), "method": method, "estimate": self.estimate}
        parts["settings"] |= sampling
        if run:
            parts["estimates"] = parts["estimates"].join(run.convergence)
            parts["warnings"] = (*run.complaints, *parts["warnings"])
            parts["sampler_statistics"] = run.sampler_statistics
            parts["versions"] = run.versions
        parts |= {"notes": (*notes, *self.notes), "diagnostics": diagnostics, "prior": prior}
        fit = BayesFit(data=data, seed=seed, theta=theta[:, :, None], **parts)
        vars(fit).update(solved)  # so that it need not integrate again
        return fit


def _with_draws(exact: Columns, run: Chains, level: float) -> Columns:
    """The chains give the intervals and moments, and whatever else no quadrature has."""
    theta = np.concatenate(run.draws["theta"])
    peak = theta[run.sampler_statistics["lp"].argmax()]
    row = {"_logits": np.array([[logit(expit(theta).mean(axis=0)), peak]])}
    row |= {
        name: np.median(draws.ravel(), keepdims=True) for name, draws in run.monitored.items()
    } | exact
    for name, draws in run.monitored.items():
        row |= {f"{name}_{k}": values for k, values in describe_draws(draws[None], level).items()}
    return row


def _reason_to_distrust(run: Chains, exact: Columns, level: float) -> str | None:
    """Why the chains cannot stand for the exact posterior, if they cannot."""
    if run.lasting_failure:
        return run.lasting_failure
    for name, values in run.monitored.items():
        lower, upper, sd, mean = (exact[f"{name}_{k}"][0] for k in ("lower", "upper", "sd", "mean"))
        # Chains stuck in different modes have a tiny ESS, which must not excuse them.
        ess = np.fmax(run.convergence.loc[name].iloc[1:].min(), min(MIN_ESS, values.size / 10))
        allowed = _ALLOWED_ERRORS / np.sqrt(ess)
        tail = (1 - level) / 2
        tail_errors = np.array([(values < lower).mean(), (values > upper).mean()]) - tail
        if (
            abs(values.mean() - mean) > allowed * values.std()
            or np.abs(tail_errors).max() > allowed * np.sqrt(tail) + 3 / ess
            or not 1 / (1 + 3 * allowed) < values.std() / sd < 1 + 3 * allowed
        ):
            return (
                f"The chains missed a mode of the posterior, or gave it the wrong weight: they put "
                f"{name} at {values.mean():.4g} (SD {values.std():.2g}), and the exact mean is "
                f"{mean:.4g} (SD {sd:.2g})."
            )
    return None
