"""Reproduces Lee's "Models, Parameters and Priors in Bayesian Inference": the numbers, Figures 2-4.

    python scripts/reproduce_lee.py FOLDER

The paper misprints the second cell of model b and of the true model. These are the right ones, and
the true model lives on a triangle, not a square.
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import igmstan as igm

COUNTS = [8, 3, 4, 1]
Array = np.ndarray


def blood_groups(theta1: Array, theta2: Array) -> list[Array]:
    rest = 1 - theta1 - theta2
    return [
        theta1 * (theta1 + 2 * rest),
        theta2 * (theta2 + 2 * rest),
        2 * theta1 * theta2,
        rest**2,
    ]


def model_a(alpha1: Array, alpha2: Array) -> list[Array]:
    return blood_groups(alpha1, (1 - alpha1) * alpha2)


def model_b(beta1: Array, beta2: Array) -> list[Array]:
    return blood_groups(beta1 * beta2, beta1 * (1 - beta2))


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for prior in ("uniform", "jeffreys"):
        a, b = (igm.fit_multinomial(model, COUNTS, prior=prior) for model in (model_a, model_b))
        print(
            f"{prior} priors: log marginal likelihoods {a.log_marginal_likelihood:.5f} and "
            f"{b.log_marginal_likelihood:.5f}; Bayes factor {igm.bayes_factor(a, b).value:.3f}"
        )

    figure = Figure((9, 4), layout="constrained")
    first, second = np.meshgrid(*[np.linspace(0.002, 0.998, 120)] * 2)
    for panel, (fit, name, letter) in enumerate([(a, "a", "alpha"), (b, "b", "beta")], 1):
        ax = figure.add_subplot(1, 2, panel, projection="3d")
        height = fit.density(first, second) * np.exp(fit.log_marginal_likelihood)
        ax.plot_surface(first, second, height, cmap="cividis", rcount=120, ccount=120)
        ax.set(xlabel=rf"$\{letter}_1$", ylabel=rf"$\{letter}_2$", zlim=(0, 0.02))
        ax.set_title(f"Model {name}: prior × likelihood")
        ax.set_box_aspect(None, zoom=0.85)
    figure.savefig(folder / "lee_figure_2.png", dpi=150)

    figure = Figure((5, 3.6), layout="constrained")
    ax, rate = figure.subplots(), np.linspace(0.005, 0.995, 400)
    for name, power, style in (("Haldane", 1, "-"), ("Jeffreys", 0.5, "--"), ("Uniform", 0, ":")):
        ax.plot(rate, (4 * rate * (1 - rate)) ** -power, style, color="k", label=name)
    ax.set(xlabel=r"$\theta$", ylabel=r"Density, relative to $\theta$ = 0.5", ylim=(0, 10))
    ax.legend(frameon=False)
    figure.savefig(folder / "lee_figure_3.png", dpi=150)

    for prior in ("uniform", "haldane"):
        true = igm.fit_multinomial(blood_groups, COUNTS, prior=prior, domain="triangle")
        mode, mean = (np.round(v, 4).tolist() for v in (true.joint_mode(), true.summary()["mean"]))
        print(f"True model, {prior} prior: mode {mode}, mean {mean}")
    figure = Figure((4.5, 4.5), layout="constrained")
    ax = figure.subplots()
    for region, style in zip(true.regions().values(), ("-", "--", "-.", ":"), strict=True):
        for outline in region.outlines:
            ax.plot(*outline.T, style, color="k", lw=1, label=f"{region.level:.0%}")
    ax.plot(*true.joint_mode(), "kx")
    ax.fill([0, 1, 1], [1, 1, 0], color="0.92")
    ax.set(xlabel=r"$\theta_1$", ylabel=r"$\theta_2$", xlim=(0, 1), ylim=(0, 1))
    ax.legend(frameon=False)
    figure.savefig(folder / "lee_figure_4.png", dpi=150)


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "figures"))
