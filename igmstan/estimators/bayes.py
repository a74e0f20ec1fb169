"""The pooled Bayesian fit, by NUTS, quadrature or importance sampling."""

import math
from collections.abc import Collection, Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from scipy.special import chdtrc

from igmstan._support.arrays import ArrayLike, Columns
from igmstan._support.seeds import random_stream, resolve_seed
from igmstan.fits.bayes import BayesFit, independent_draws
from igmstan.inference.any_model.posterior import ess_for, sampled_columns, sampled_row
from igmstan.inference.any_model.tempering import Weighted
from igmstan.inference.draw_summaries import describe_draws
from igmstan.inference.nuts import MIN_ESS, Chains, Diagnostics, Request
from igmstan.inference.samplers import sample_pooled
from igmstan.inference.two_parameter.exact import (
    exact_columns,
    exact_posterior,
    prior_sds,
    result_columns,
)
from igmstan.inference.two_parameter.quadrature.joint import Posterior
from igmstan.models import DEFAULT_MODEL
from igmstan.models.model import Model, TwoParameterModel
from igmstan.models.priors import (
    BetaPrior,
    estimate_kind,
    has_mode,
    prior_for,
)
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
    model: str | Model = DEFAULT_MODEL,
    prior: str | BetaPrior = "uniform",
    method: str | None = None,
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
    """Find the posterior of one set of parameters, such as (a, b). Several conditions are pooled.

    Args:
        data: Selections, a DataFrame, a file, or counts for p, not-p, q, not-q.
        n: the number of participants, when `data` is counts.
        model: "information_gain", "independence", "inference_guessing", "heuristic_analytic", one
            of the last two with "_relaxed", or the result of `read_tree` or `read_stan_model`.
        prior: "uniform" (the paper's), "jeffreys" or a BetaPrior. Another model has its own.
        method: "nuts", the default for the information gain model, or "exact", which needs no
            chains: quadrature for that model, and importance sampling for the others. Chains that
            disagree with the exact method are replaced by it.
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
    """The estimator of `fit_bayes`. Its exact method also checks any chains."""

    has_draws = True

    def __init__(self, options: Mapping[str, Any], model: Model | None = None) -> None:
        super().__init__(options, model)
        self.prior, self.request = prior_for(self.model, options["prior"]), Request.of(options)
        self.request.check_memory(len(self.model.parameters))
        self.estimate = estimate_kind(self.model, self.prior)
        usual = "nuts" if isinstance(self.model, TwoParameterModel) else "exact"
        method = usual if options["method"] is None else options["method"]
        self.runs_chains = check_choice("method", method, ("nuts", "exact")) == "nuts"
        self.vectorised = not self.runs_chains
        if self.runs_chains:
            self.program = "pooled"
        else:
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
        if not isinstance(self.model, TwoParameterModel):
            columns = sampled_columns(self.model, self.level, *pool.effective)
            return self._judged(columns, pool, "importance")
        columns = exact_columns(self.model, self.prior, self.level, *pool.effective)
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
        if not isinstance(self.model, TwoParameterModel):
            # An SD that spans several modes does not show that the data said little.
            vague = [own & ~columns["multimodal"] for own in vague]
        return columns | {
            "g_squared": g_squared,
            "p_value": chdtrc(self.model.free_cells, g_squared),
            "weakly_identified": np.any([np.zeros(size), *vague], axis=0),
            "method": np.full(size, method),
            "estimate": np.full(size, self.estimate),
        }

    def fit(self, data: Selections, seed: int) -> BayesFit:
        model, prior, notes, solved = self.model, self.prior, [], {}
        pool, size = self.pool(data := model.observed(data)), math.prod(self.request.shape)
        random, run = random_stream(seed, "bayes", pool.totals.counts_key), None
        if self.runs_chains:
            run = sample_pooled(model, prior, pool.effective, self.request, random)
            notes = run.notes
        attempts = run.diagnostics.attempts if run else ()
        posterior: Posterior | Weighted
        if isinstance(model, TwoParameterModel):
            posterior = solved["_exact"] = exact_posterior(
                model, prior, self.level, *pool.effective
            )
            row = result_columns(model, prior, posterior.summaries, *pool.effective)
            method, how = "exact", "the exact posterior, by quadrature,"
        else:
            row, posterior = sampled_row(model, self.level, *pool.effective, ess_for(size), random)
            method, how = "importance", "the posterior by importance sampling,"
        if run and (reason := _reason_to_distrust(run, row, self.level)):
            notes, run = [*notes, f"{reason} This is {how} in their place."], None
        if run:
            theta, diagnostics, method = run.draws["theta"], run.diagnostics, "nuts"
            row = _with_draws(row, run, self.level)
            sampling = asdict(attempts[-1].sampling)
        else:
            sampling = dict(zip(("chains", "draws"), self.request.shape, strict=True))
            theta = independent_draws(posterior, size, random).reshape(*self.request.shape, -1)
            ess = min(size, posterior.ess) if isinstance(posterior, Weighted) else size
            diagnostics = Diagnostics.independent(ess, attempts)
        if row.get("unconverged"):
            diagnostics = replace(diagnostics, converged=False)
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
    """The chains give the intervals and moments, and the exact method the rest."""
    row = dict(exact)
    for name, draws in run.monitored.items():
        row |= {f"{name}_{k}": values for k, values in describe_draws(draws[None], level).items()}
    return row


def _reason_to_distrust(run: Chains, exact: Columns, level: float) -> str | None:
    """Why the chains cannot stand for the exact posterior, if they cannot."""
    if run.lasting_failure:
        return run.lasting_failure
    if "unconverged" in exact and exact["multimodal"]:
        return "The posterior has several modes, which chains cross too seldom to weight them."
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
