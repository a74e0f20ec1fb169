"""`igmstan compare`: of groups, or of models."""

import warnings
from typing import Any

import pandas as pd

import igmstan as igm
from igmstan._support.seeds import resolve_seed
from igmstan._support.text import format_table
from igmstan.errors import InputError
from .arguments import FOR_GROUPS, FOR_MODELS, OF_MODEL
from .models import model_named
from .shared import Given, check_results, nested, print_json, read_file, take, with_prior


def compare(given: Given) -> None:
    of_models, as_json = "models" in given, given.pop("json", False)
    if strays := take(given, FOR_GROUPS if of_models else FOR_MODELS):
        option = next(iter(strays)).replace("_", "-")
        raise InputError(f"--{option} needs {'--by' if of_models else '--models'}.")
    check_results(given, wanted := take(given, ["report"]))
    table = (_models if of_models else _groups)(given, as_json)
    if "report" in wanted:
        igm.write_report(table, wanted["report"])


def _models(given: Given, as_json: bool) -> pd.DataFrame:
    data = read_file(given, given.get("moderators", ()))
    *others, last = given.pop("models")
    models = [*(model_named(text, {}) for text in others), model_named(last, take(given, OF_MODEL))]
    table = igm.compare_models(data, models, **given)
    record = table.attrs
    if as_json:
        total = pd.DataFrame(record["total"]).set_index("model")
        each = {"by_condition": nested(table)} if "by_condition" in given else {}
        names = ("design_effect", "methods", "warnings", "notes", "seed")
        print_json({"models": nested(total), **each} | {k: record[k] for k in names if k in record})
    else:
        print(table.to_string(float_format="{:.3f}".format, na_rep="withheld"))
        seed = f" Seed {record['seed']}." if "seed" in record else ""
        print(f"\n{record['data']}. Design effect {record['design_effect']:.3g}.{seed}")
    return table


def _groups(given: Given, as_json: bool) -> pd.DataFrame:
    group = given.pop("group")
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
    return table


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
