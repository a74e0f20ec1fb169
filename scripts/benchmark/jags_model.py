"""A problem in JAGS's language, centred."""

from typing import NamedTuple

import numpy as np
from problems import Block, Predictor, Problem, TreeProblem

_LIKELIHOOD = """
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
      counts[j,i] ~ dbin(ilogit(intercept + slope * gain[j,i] / total[j]), n[j])
    }
    y[j,1] <- b[j]
    y[j,2] <- b[j]
    y[j,3] <- a[j]
    y[j,4] <- a[j]
    total[j] <- sum(gain[j,])
  }
  a0 ~ dbeta(1, 2)
  c0 ~ dunif(0, 1)
"""
_TREE = """
  for (k in 1:{parameters}) {{
    centre[k] ~ dunif(0, 1)
    sigma[k] ~ dnorm(0, 1) T(0,)
    for (j in 1:J) {{
      theta[j,k] ~ dnorm(logit(centre[k]), 1 / sigma[k]^2)
      rate[j,k] <- ilogit(theta[j,k])
    }}
  }}
  for (j in 1:J) {{
    {cells}
    counts[j,] ~ dmulti(cell[j,], n[j])
  }}
"""
_FIXED_LINK = ["intercept <- -2.37", "slope <- 9.06"]
_FREE_LINK = ["intercept ~ dnorm(-2.37, 1 / 2^2)", "slope ~ dlnorm(log(9.06), 1 / 0.5^2)"]


class _Term(NamedTuple):
    """In each row, `node[index]` times `weight`. A node with no index is a single number."""

    node: str
    index: np.ndarray | None
    weight: np.ndarray


class JagsModel:
    """Its `text`, its data as `arrays`, and the population's nodes to `monitor`."""

    def __init__(self, problem: Problem) -> None:
        self.arrays = {"n": problem.n, "counts": problem.counts}
        self.monitor = ["a0", "c0", *(f"sigma_{s}" for s in range(problem.spreads))]
        self._lines = [f"{name} ~ dnorm(0, 1) T(0,)" for name in self.monitor[2:]]
        self._lines += _FREE_LINK if problem.free_link else _FIXED_LINK
        self.monitor += ["intercept", "slope"] * problem.free_link
        for name, predictor in problem.logits.items():
            self._add_logit(name, predictor)
        if not problem.logits:
            self._lines += ["a[1] <- a0", "c[1] <- c0"]
        self.text = "model {" + _LIKELIHOOD + "\n".join(self._lines) + "\n}"

    def start(self, random: np.random.Generator) -> dict[str, np.ndarray]:
        return dict(zip(("a0", "c0"), random.uniform(0.15, 0.5, (2, 1)), strict=True))

    def _add_logit(self, name: str, predictor: Predictor) -> None:
        """Each block, the coarsest first, has as its mean all that is constant in its levels."""
        rows = len(predictor.matrix)
        terms = [_Term(f"logit({name}0)", None, np.ones(rows))]
        for k, (column, sd) in enumerate(zip(predictor.matrix.T, predictor.beta_sd, strict=True)):
            terms.append(_Term(f"beta_{name}", np.full(rows, k), column))
            self._lines.append(f"beta_{name}[{k + 1}] ~ dnorm(0, {sd**-2})")
        self.monitor += [f"beta_{name}"] * bool(len(predictor.beta_sd))
        for number, block in enumerate(sorted(predictor.blocks, key=lambda block: block.size)):
            node, means = f"effect_{name}{number}", [_by_level(term, block) for term in terms]
            mean = self._sum([term for term in means if term])
            self._lines.append(
                f"for (j in 1:{block.size}) "
                f"{{ {node}[j] ~ dnorm({mean}, 1 / sigma_{block.spread}^2) }}"
            )
            terms = [term for term, taken in zip(terms, means, strict=True) if not taken]
            terms.append(_Term(node, block.level, block.weight))
        self._lines.append(f"for (j in 1:J) {{ {name}[j] <- ilogit({self._sum(terms)}) }}")

    def _sum(self, terms: list[_Term]) -> str:
        parts, betas = [], [term for term in terms if term.node.startswith("beta")]
        if betas:
            matrix = self._data(np.column_stack([term.weight for term in betas]))
            places = self._data(np.array([term.index[0] + 1 for term in betas]))
            parts.append(f"inprod({matrix}[j,], {betas[0].node}[{places}])")
        for node, index, weight in (term for term in terms if not term.node.startswith("beta")):
            part = node if index is None else f"{node}[{self._data(index + 1)}[j]]"
            parts.append(part if (weight == 1).all() else f"{part} * {self._data(weight)}[j]")
        return " + ".join(parts) or "0"

    def _data(self, values: np.ndarray) -> str:
        self.arrays[name := f"data_{len(self.arrays)}"] = values
        return name


def _by_level(term: _Term, block: Block) -> _Term | None:
    """The term as a part of the block's mean, if it can be one."""
    if not block.weight.all():
        return None
    first, ratio = np.unique(block.level, return_index=True)[1], term.weight / block.weight
    own = [ratio] if term.index is None else [ratio, term.index]
    if not all(np.allclose(values[first][block.level], values) for values in own):
        return None
    return _Term(term.node, None if term.index is None else term.index[first], ratio[first])


class JagsTree:
    """As JagsModel. Each cell is written out, so that an update touches only its own branches."""

    def __init__(self, problem: TreeProblem) -> None:
        self.arrays = {"n": problem.n, "counts": problem.counts}
        self.monitor, self._parameters = ["centre", "sigma"], problem.up.shape[1]
        cells = (
            f"cell[j,{k}] <- "
            + " + ".join(_branch(own[b], problem.up[b], problem.down[b]) for b in own.nonzero()[0])
            for k, own in enumerate(problem.member.T, 1)
        )
        body = _TREE.format(parameters=self._parameters, cells="\n".join(cells))
        self.text = "model {" + body + "}"

    def start(self, random: np.random.Generator) -> dict[str, np.ndarray]:
        return {"centre": random.uniform(0.3, 0.7, self._parameters)}


def _branch(constant: float, up: np.ndarray, down: np.ndarray) -> str:
    factors = [] if constant == 1 else [str(constant)]
    for k, (times, against) in enumerate(zip(up, down, strict=True), 1):
        factors += [f"rate[j,{k}]"] * int(times) + [f"(1 - rate[j,{k}])"] * int(against)
    return " * ".join(factors)
