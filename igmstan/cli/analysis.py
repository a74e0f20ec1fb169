"""The commands on one data set: `fit`, `compare`, `read`, and with them `simulate` and `stan`."""

import json
import sys
import warnings
from typing import Any

import pandas as pd

import igmstan as igm
from igmstan._support.files import write_file
from igmstan._support.seeds import resolve_seed
from igmstan._support.text import format_table
from igmstan.errors import InputError
from igmstan.estimators.choice import make_estimator
from igmstan.estimators.estimator import announced
from igmstan.fits.posterior import PosteriorFit
from igmstan.fits.regression import RegressionFit
from igmstan.selections.cards import CARDS, PATTERNS
from .models import with_model, with_truth
from .questions import QUESTIONS, answers, check_questions
from .shared import Given, check_outputs, nested, print_json, read_file, take, with_prior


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


def _check_outputs(given: Given, wanted: Given) -> None:
    check_outputs(given, wanted.get("report"), wanted.get("save"))
    if "report" in wanted:
        from igmstan.report.page import check_report_path

        check_report_path(wanted["report"])


def fit(given: Given) -> None:
    wanted, asked = take(given, ["json", "check", "report", "save"]), take(given, QUESTIONS)
    _check_outputs(given, wanted)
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


def compare(given: Given) -> None:
    group, as_json = given.pop("group"), given.pop("json", False)
    _check_outputs(given, wanted := take(given, ["report"]))
    data = read_file(given, [group])
    level, seed = take(given, ["level"]), resolve_seed(given.pop("seed", None))
    with warnings.catch_warnings(record=True) as caught:
        differences = igm.group_differences(data, group, seed=seed, **level, **with_prior(given))
        table = igm.compare_groups(data, group, seed=seed, **with_prior(given))
    kinds = {str(warning.message): warning.category for warning in caught}
    for text, kind in kinds.items():
        warnings.warn(text, kind, stacklevel=1)
    effect = table.attrs["design_effect"]
    if as_json:
        tables = {"hypotheses": nested(table), "differences": nested(differences)}
        remarks = {"warnings": list(kinds), "notes": list(data.notes)}
        chosen = {"formula": table.attrs["formula"]} if "formula" in table.attrs else {}
        print_json(tables | remarks | chosen | {"design_effect": effect, "seed": seed})
    else:
        _print_comparison(table, differences, seed)
    if "report" in wanted:
        igm.write_report(table, wanted["report"])


def _print_comparison(table: Any, differences: Any, seed: int) -> None:
    formats: Any = {"bayes_factor": "{:.4g}".format, "numerical_error": "{:.1g}".format}
    shown = table.drop(columns=["prior", "design_effect"])
    options: Any = {"float_format": "{:.3f}".format, "na_rep": "withheld", "index_names": False}
    print(shown.to_string(formatters=formats, **options))
    print(f"\nPrior: {table['prior'].iloc[0]}. Bayes factors are against `same`.")
    if "formula" in table.attrs:
        print(f"Formula, if both differ: {table.attrs['formula']}")
    print(f"Design effect {table.attrs['design_effect']:.3g}. Seed {seed}.")
    print(f"\nDifferences, if both may differ\n{format_table(differences).to_string()}")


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
