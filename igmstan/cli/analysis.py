"""The commands on one data set: `fit`, `read`, and with them `simulate` and `stan`."""

import json
import sys

import pandas as pd

import igmstan as igm
from igmstan._support.files import write_file
from igmstan._support.seeds import resolve_seed
from igmstan.errors import InputError
from igmstan.estimators.choice import make_estimator
from igmstan.estimators.estimator import announced
from igmstan.fits.posterior import PosteriorFit
from igmstan.fits.regression import RegressionFit
from igmstan.selections.cards import CARDS, PATTERNS
from .models import with_model, with_truth
from .questions import QUESTIONS, answers, check_questions
from .shared import (
    Given,
    check_outputs,
    check_results,
    nested,
    print_json,
    read_file,
    take,
    with_prior,
)


def read(given: Given) -> None:
    print(read_file(given).to_frame().to_string(index=False))


def simulate(given: Given) -> None:
    check_outputs(given, output := given.pop("output", None))
    if "values" not in given and not {"a", "b"} <= set(given):
        raise InputError("Give the true values with --a and --b, or with --values.")
    data = igm.simulate(**with_model(with_truth(given)))
    table = data.to_frame()
    if data.patterns is not None:
        patterns = pd.DataFrame(data.patterns, columns=list(PATTERNS))
        table = table.drop(columns=["n", *CARDS]).join(patterns)
    _write_or_print(table.to_csv(index=False, lineterminator="\n"), output)


def _write_or_print(text: str, output: str | None) -> None:
    if output:
        write_file(output, text.encode())
    else:
        print(text, end="")


def fit(given: Given) -> None:
    wanted, asked = take(given, ["json", "check", "report", "save"]), take(given, QUESTIONS)
    check_results(given, wanted)
    data = read_file(given, given.get("moderators", ()))
    usual = "regression" if "formula" in given else "hierarchical" if len(data) > 1 else "bayes"
    estimator = given.pop("estimator", usual)
    fitter = make_estimator(estimator, with_model(with_prior(given)))
    check_questions(asked, fitter, data)
    result = announced(fitter.fit(data, resolve_seed(given.get("seed"))))
    for note in result.notes:
        print(f"Note: {note}", file=sys.stderr)

    found = answers(asked, result) if isinstance(result, RegressionFit) else {}
    findings = igm.check_fit(result).findings() if "check" in wanted else None
    if "json" in wanted:
        document = {"estimator": estimator, "parameters": nested(result.summary())}
        document |= {"warnings": list(result.warnings), "notes": [*data.notes, *result.notes]}
        document |= {"participants": data.people, "trials": data.trials}
        document |= {"seed": result.seed, "settings": result.settings, **result.statistics()}
        if isinstance(result, PosteriorFit):
            checks = result.diagnostics
            document["diagnostics"] = {"converged": checks.converged, **checks.statistics()}
        if isinstance(result, RegressionFit) and result.design.terms:
            document["levels"] = nested(result.levels())
            document["contrasts"] = nested(result.contrasts())
        document |= {name: each.document for name, each in found.items()}
        print_json(document | ({"checks": findings} if findings else {}))
    else:
        print(result.results_text())
        for each in found.values():
            print(f"\n{each.text}")
        if findings:
            print("", *findings, sep="\n")
    if "save" in wanted:
        result.save(wanted["save"])
    if "report" in wanted:
        igm.write_report(result, wanted["report"])


def stan_export(given: Given) -> None:
    print(*igm.export_stan(**given), sep="\n")


def stan_data(given: Given) -> None:
    output = given.pop("output", None)
    check_outputs(given, output)
    groups = [given["group"]] if "group" in given else []
    selections = read_file(given, [*given.get("moderators", []), *groups])
    text = json.dumps(igm.stan_data(selections, **with_model(with_prior(given))))
    _write_or_print(f"{text}\n", output)


def stan_path(_: Given) -> None:
    print(igm.stan_include_path())
