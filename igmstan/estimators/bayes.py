"""The pooled Bayesian fit, by NUTS or by quadrature."""

from dataclasses import asdict

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from igmstan._support.messages import issue_warnings
from igmstan._support.seeds import random_stream, resolve_seed
from igmstan.backend.programs import POOLED
from igmstan.estimators.caveats import (
    check_draws,
    identification_flags,
    mode_flags,
    pooling_flags,
    predictive_flags,
)
from igmstan.estimators.stan_data import pooled_data
from igmstan.estimators.tables import summary_table
from igmstan.fits.bayes import BayesFit
from igmstan.fits.fit import current_versions
from igmstan.inference.design_effect import design_effect_for
from igmstan.inference.draw_summaries import describe_draws
from igmstan.inference.nuts import MIN_ESS, Chains, Diagnostics, Request, run_chains
from igmstan.inference.two_parameter.exact import (
    exact_posterior,
    has_rival_modes,
    prior_sds,
    result_columns,
)
from igmstan.inference.two_parameter.quadrature.draws import draw_logits
from igmstan.models.information_gain import PARAMETERS, natural_scale
from igmstan.models.priors import BetaPrior, estimate_kind, resolve_prior
from igmstan.models.spline import table_for
from igmstan.options import (
    DEFAULT_EPSILON,
    DEFAULT_LEVEL,
    check_choice,
    check_epsilon,
    check_level,
    refuse_unused,
)
from igmstan.selections.inputs import Data, as_selections

_WARMUP = 300
# Monte Carlo errors by which the chains may differ from the quadrature.
_ALLOWED_ERRORS = 5


def fit_bayes(
    data: Data,
    n: ArrayLike | None = None,
    *,
    prior: str | BetaPrior = "uniform",
    method: str = "nuts",
    epsilon: float = DEFAULT_EPSILON,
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
        design_effect: what to divide the counts and n by, since answers go together. By default it
            is estimated from trials or patterns, and is 1 for card counts, as in the paper.
        level: the probability of the equal-tailed intervals.
        chains, warmup, draws, thin, target_accept: for NUTS; `draws` (1,000) counts those kept
            from each chain. A run that fails its checks is repeated, changing only options that
            were left unset. The exact method makes `chains` × `draws` draws, and takes no other.
        seed: the same seed gives the same result.
    """
    selections = as_selections(data, n)
    totals = selections.pooled()
    epsilon, level, seed = check_epsilon(epsilon), check_level(level), resolve_seed(seed)
    chosen = resolve_prior(prior)
    check_choice("method", method, ("nuts", "exact"))
    if method == "exact":
        refuse_chain_options(warmup, thin, target_accept)
    request = Request(chains, warmup, draws, thin, target_accept)
    request.check_memory(2)
    sampling = request.first(_WARMUP, "dense")
    random = random_stream(seed, "bayes", totals.counts_key)
    effect = design_effect_for(totals, design_effect, epsilon)
    counts, size = totals.effective(effect.value)

    run = None
    if method == "nuts":
        stan_data = pooled_data(totals, epsilon, effect.value, chosen, detail=False)
        run = run_chains(
            POOLED,
            stan_data,
            request,
            sampling,
            random,
            ("logit_a", "logit_c"),
            lambda draws: natural_scale(draws["logit_a"], draws["logit_c"], epsilon),
        )
    posterior = exact_posterior(counts, size, epsilon, chosen, level)
    result = result_columns(posterior.summaries, counts, size)
    estimates = summary_table(result, ["lower", "upper", "sd", "mean"])
    exact_sds = dict(zip(PARAMETERS, posterior.summaries.sd[0], strict=True))

    notes = run.notes if run else []
    attempts = run.diagnostics.attempts if run else ()
    if run and (reason := _reason_to_distrust(run, estimates, level)):
        notes.append(f"{reason} This is the exact posterior, by quadrature, in their place.")
        run = None
    if run:
        logit_a, logit_c = run.draws["logit_a"], run.draws["logit_c"]
        values = np.stack(list(run.monitored.values()))
        estimates = estimates.assign(**describe_draws(values, level)).join(run.convergence)
        diagnostics, settings = run.diagnostics, asdict(attempts[-1].sampling)
    else:
        total = sampling.chains * sampling.draws
        logits = draw_logits(posterior.integral, total, random)
        logit_a, logit_c = logits.T.reshape(2, sampling.chains, -1)
        diagnostics = Diagnostics.of_independent_draws(total, attempts)
        settings = {"chains": sampling.chains, "draws": sampling.draws}
    if not chosen.has_mode:
        notes.append(
            "Under this prior the marginal density is unbounded at an edge, so no MAP exists and "
            "the estimates are medians."
        )

    some = check_draws(logit_a.size)[:, None]
    log_odds = table_for(epsilon).log_odds(logit_a.ravel()[some], logit_c.ravel()[some])
    flags = [
        *pooling_flags(selections, design_effect),
        *predictive_flags(totals, log_odds, effect.value, random),
        *mode_flags(has_rival_modes(result, counts, size, epsilon, chosen)[0]),
        *identification_flags(exact_sds, prior_sds(epsilon, chosen)),
    ]
    return BayesFit(
        data=selections,
        settings={
            "epsilon": epsilon,
            **effect.settings,
            "level": level,
            "prior": str(chosen),
            "method": "nuts" if run else "exact",
            "estimate": estimate_kind(chosen),
            **settings,
        },
        seed=seed,
        estimates=estimates,
        warnings=issue_warnings(run.complaints if run else [], flags),
        notes=tuple(notes),
        versions=current_versions(cmdstan=run.cmdstan_version) if run else current_versions(),
        diagnostics=diagnostics,
        logit_a=logit_a[..., None],
        logit_c=logit_c[..., None],
        sampler_statistics=run.sampler_statistics if run else {},
        prior=chosen,
        correlation=float(result["correlation"][0]),
        log_marginal_likelihood=float(result["log_marginal_likelihood"][0]),
        numerical_error=posterior.error,
    )


def refuse_chain_options(warmup: int | None, thin: int, target_accept: float | None) -> None:
    """For the exact method."""
    where = "with the exact method, which runs no chains"
    refuse_unused(fit_bayes, where, warmup=warmup, thin=thin, target_accept=target_accept)


def _reason_to_distrust(run: Chains, exact: pd.DataFrame, level: float) -> str | None:
    """Why the chains cannot stand for the exact posterior, if they cannot."""
    if run.lasting_failure:
        return run.lasting_failure
    for name, values in run.monitored.items():
        lower, upper, sd, mean = exact.loc[name, ["lower", "upper", "sd", "mean"]].to_numpy()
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
