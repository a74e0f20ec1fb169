"""Every public function and command, on a usual input and on one ten times as large."""

import contextlib
import inspect
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
from loky import ProcessPoolExecutor
from measure import timed_process
from workloads import crossed_trials, distinct_datasets, moderated_population

import igmstan as igm

_SIZES = (1, 10)
_WARM_SECONDS = 1
_FORMULA = "group * content + (1 | participant)"
# Each is evaluated among the names of _inputs, with `size` 1 or 10.
_CALLS = [
    "selection_probabilities(a, b)",
    "information_gain(a, b)",
    "simulate(a, b, 40)",
    "prior_predictive(40 * size)",
    "load_dataset('simulated_counts')",
    "read_selections('trials.csv', by='group')",
    "read_selections('counts.xlsx')",
    "fit_mle(one)",
    "fit_mle(one, interval='bootstrap')",
    "fit_bayes(one)",
    "fit_bayes(one, method='exact')",
    "fit_bayes(one, method='exact', prior='jeffreys')",
    "fit_many(many)",
    "fit_many(many, estimator='mle')",
    "fit_multinomial(cells, [8 * size, 3 * size, 4 * size], domain='triangle')",
    "sensitivity(one)",
    "fit_hierarchical(counts, moderators='kind')",
    f"fit_regression(within, {_FORMULA!r})",
    "regression.terms()",
    "regression.hypothesis('b[content=deontic] > b[content=abstract]')",
    "regression.hypothesis('a[content=deontic] = a[content=abstract]')",
    "regression.loo()",
    "regression.effects('participant')",
    "compare_groups(trials, 'group')",
    "compare_groups(counts, 'kind')",
    "group_differences(trials, 'group')",
    "group_differences(counts, 'kind')",
    "bayes_factor(fit, plain)",
    "compare_loo({'kind': fit, 'plain': plain})",
    "check_fit(fit)",
    "heterogeneity_test(counts)",
    "independence_test(trials)",
    "fit.conditions()",
    "fit.contrasts()",
    "fit.predictive()",
    "fit.to_arviz()",
    "fit.save('again.nc')",
    "load_fit('fit.nc')",
    "write_report(fit, 'report.html')",
    "plots.forest(fit).figure.savefig('forest.png')",
    "plots.joint_posterior(fit).figure.savefig('joint.png')",
    "run_batch('many.csv', new_folder())",
    "batch_status('batch')",
    "collect_batch('batch')",
    "recovery_study(0.3, 0.4, 40, replicates=200 * size)",
    "design_study([0.26, 0.33], [0.31, 0.45], [40, 80], replicates=200 * size)",
    "calibration_study('bayes', simulations=50, n=20 * size)",
    "stan_data(counts)",
    "stan_include_path()",
    "export_stan(new_folder())",
    "run_stan(stan_include_path() / 'pooled.stan', stan_data(one))",
]
_COMMANDS = [
    "--help",
    "doctor",
    "setup",
    "read trials.csv --by group",
    "fit one.csv",
    "fit one.csv --estimator mle",
    "fit one.csv --method exact",
    "fit counts.csv",
    "fit counts.csv --moderators kind --report report.html --save saved.nc",
    "compare trials.csv --by group",
    "compare counts.csv --by kind",
    "batch many.csv out",
    "status batch",
    "collect batch table.csv",
    "study recovery --a .3 --b .4 --n 40 --replicates {replicates}",
    "study design --a .26 .33 --b .31 .45 --n 40 80 --replicates {replicates}",
    "study calibration --estimator bayes --simulations 50 --n {n} --seed 1",
    "stan export exported",
    "stan data counts.csv",
    "stan path",
]


@contextlib.contextmanager
def _files(size: int) -> Iterator[str]:
    """30 conditions, 500 trials, 40 people by 8 items and 1,000 data sets, each times `size`."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        counts = moderated_population(30 * size, seed=81)
        counts.to_frame().to_csv("counts.csv", index=False)
        counts.to_frame().to_excel("counts.xlsx", index=False)
        igm.simulate(0.35, 0.45, 100 * size, seed=82).to_frame().to_csv("one.csv", index=False)
        chosen = np.random.default_rng(83).random((500 * size, 4)) < [0.85, 0.15, 0.6, 0.3]
        trials = pd.DataFrame(chosen.astype(int), columns=["p", "not_p", "q", "not_q"])
        trials.assign(group=["x", "y"] * 250 * size).to_csv("trials.csv", index=False)
        many = distinct_datasets(1000 * size, seed=84).to_frame()
        many.rename(columns={"condition": "dataset"}).to_csv("many.csv", index=False)
        igm.run_batch("many.csv", "batch", seed=1)
        fits = {"fit": {"moderators": "kind"}, "plain": {}}
        for name, options in fits.items():
            fit = igm.fit_hierarchical(counts, seed=1, **options)
            pd.to_pickle(fit, f"{name}.pickle")
            fit.save(f"{name}.nc")
        crossed_trials(40 * size, 8, seed=86).to_csv("within.csv", index=False)
        pd.to_pickle(igm.fit_regression("within.csv", _FORMULA, seed=1), "regression.pickle")
        yield folder


class _Inputs(dict[str, object]):
    """Makes only the inputs that a call names. Fits are new each time, with nothing cached."""

    def __missing__(self, name: str) -> object:
        if name in ("fit", "plain", "regression"):
            return pd.read_pickle(f"{name}.pickle")
        if name in ("one", "counts", "many", "trials", "within"):
            return igm.read_selections(f"{name}.csv", by="group" if name == "trials" else None)
        raise KeyError(name)


def _time_call(call: str, size: int, folder: str) -> tuple[float, float]:
    """Seconds for the first call in this process, with its imports, and the median of others."""
    warnings.simplefilter("ignore")
    a = np.random.default_rng(85).uniform(0.1, 0.5, 1000 * size)
    inputs = _Inputs(size=size, a=a, b=a + 0.1, cells=lambda x, y: [x, y, 1 - x - y])
    inputs["new_folder"] = lambda: tempfile.mkdtemp(dir=folder)
    code, seconds = compile(call, "call", "eval"), []
    with contextlib.chdir(folder):
        while len(seconds) < 2 or (sum(seconds[1:]) < _WARM_SECONDS and len(seconds) < 20):
            names = {}
            for name in code.co_names:
                with contextlib.suppress(KeyError):
                    names[name] = inputs[name]
            start = time.perf_counter()
            eval(code, names | {n: getattr(igm, n) for n in code.co_names if n in igm.__all__})
            seconds.append(time.perf_counter() - start)
    return seconds[0], float(np.median(seconds[1:]))


def _shown(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 0.95 else f"{max(1000 * seconds, 1):.0f} ms"


def functions(_: igm.Selections) -> None:
    public = {name for name in igm.__all__ if inspect.isfunction(getattr(igm, name))}
    if untimed := public - {call.partition("(")[0] for call in _CALLS}:
        raise SystemExit(f"Add a call of {untimed}.")
    print("| Call | First | Warm | First, ×10 | Warm, ×10 |")
    with _files(_SIZES[0]) as usual, _files(_SIZES[1]) as large:
        for call in _CALLS:
            cells = []
            for size, folder in zip(_SIZES, (usual, large), strict=True):
                with ProcessPoolExecutor(1) as process:
                    cells += process.submit(_time_call, call, size, folder).result()
            shown = call.replace("|", r"\|")
            print(f"| `{shown}` | {' | '.join(map(_shown, cells))} |", flush=True)


def commands(_: igm.Selections) -> None:
    seconds = timed_process([sys.executable, "-c", "import igmstan"])[0]
    print(f"import igmstan, the whole process: {_shown(seconds)}\n| Command | Usual | ×10 |")
    with _files(_SIZES[0]) as usual, _files(_SIZES[1]) as large:
        for command in _COMMANDS:
            cells = []
            for size, folder in zip(_SIZES, (usual, large), strict=True):
                arguments = command.format(replicates=200 * size, n=20 * size).split()
                cells.append(
                    timed_process([sys.executable, "-m", "igmstan", *arguments], cwd=folder)
                )
            print(f"| `{command}` | {' | '.join(_shown(cell[0]) for cell in cells)} |", flush=True)
