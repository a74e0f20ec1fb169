"""The commands that read data files: `fit`, `compare`, `read`, and `stan` with them."""

import json
import sys
import warnings
from typing import Any

import igmstan as igm
from igmstan._support.files import write_file
from igmstan._support.seeds import resolve_seed
from igmstan._support.text import format_table
from igmstan.errors import InputError
from igmstan.estimators.choice import make_estimator
from igmstan.estimators.estimator import announced
from igmstan.fits.posterior import PosteriorFit
from igmstan.fits.regression import RegressionFit
from .shared import Given, check_outputs, nested, print_json, read_file, take, with_prior


def read(given: Given) -> None:
    print(read_file(given).to_frame().to_string(index=False))


def fit(given: Given) -> None:
    wanted = take(given, ["json", "conditions", "check", "report", "save"])
    check_outputs(given, wanted.get("report"), wanted.get("save"))
    if "report" in wanted:
        from igmstan.report.page import check_report_path

        check_report_path(wanted["report"])
    data = read_file(given, given.get("moderators", ()))
    estimator = given.pop("estimator", "hierarchical" if len(data) > 1 else "bayes")
    if "conditions" in wanted and estimator != "hierarchical":
        raise InputError("--conditions needs the hierarchical estimator.")
    fitter = make_estimator(estimator, with_prior(given))
    result = announced(fitter.fit(data, resolve_seed(given.get("seed"))))
    for note in result.notes:
        print(f"Note: {note}", file=sys.stderr)

    hierarchical = result if isinstance(result, RegressionFit) else None
    conditions = hierarchical.conditions() if hierarchical and "conditions" in wanted else None
    findings = igm.check_fit(result).findings() if "check" in wanted else None
    if "json" in wanted:
        document = {"estimator": estimator, "parameters": nested(result.summary())}
        document |= {"warnings": list(result.warnings), "notes": [*data.notes, *result.notes]}
        document |= {"participants": data.people, "trials": data.trials}
        document |= {"seed": result.seed, "settings": result.settings, **result.statistics()}
        if isinstance(result, PosteriorFit):
            checks = result.diagnostics
            document["diagnostics"] = {"converged": checks.converged, **checks.statistics()}
        if hierarchical and hierarchical.population.design.terms:
            document["levels"] = nested(hierarchical.levels())
            document["contrasts"] = nested(hierarchical.contrasts())
        if conditions is not None:
            document["conditions"] = nested(conditions)
        print_json(document | ({"checks": findings} if findings else {}))
    else:
        print(result.results_text())
        if conditions is not None:
            print(f"\n{format_table(conditions).to_string()}")
        if findings:
            print("", *findings, sep="\n")
    if "save" in wanted:
        result.save(wanted["save"])
    if "report" in wanted:
        igm.write_report(result, wanted["report"])


def compare(given: Given) -> None:
    group, as_json = given.pop("group"), given.pop("json", False)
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
        print_json(tables | remarks | {"design_effect": effect, "seed": seed})
        return
    formats: Any = {"bayes_factor": "{:.4g}".format, "numerical_error": "{:.1g}".format}
    shown = table.drop(columns=["prior", "design_effect"])
    options: Any = {"float_format": "{:.3f}".format, "na_rep": "withheld", "index_names": False}
    print(shown.to_string(formatters=formats, **options))
    print(f"\nPrior: {table['prior'].iloc[0]}. Bayes factors are against `same`.")
    print(f"Design effect {effect:.3g}. Seed {seed}.")
    print(f"\nDifferences, if both may differ\n{format_table(differences).to_string()}")


def stan_export(given: Given) -> None:
    print(*igm.export_stan(**given), sep="\n")


def stan_data(given: Given) -> None:
    output = given.pop("output", None)
    check_outputs(given, output)
    groups = [given["group"]] if "group" in given else []
    selections = read_file(given, [*given.get("moderators", []), *groups])
    text = json.dumps(igm.stan_data(selections, **with_prior(given)))
    if output:
        write_file(output, f"{text}\n".encode())
    else:
        print(text)


def stan_path(_: Given) -> None:
    print(igm.stan_include_path())
