"""The commands' arguments. One that is not given is absent, so Python's default applies."""

import argparse
from importlib.metadata import version
from typing import Any

READING = ["by", "cards", "chosen", "n_column", "layout", "sheet", "decimal", "delimiter"]
READING += ["encoding", "keep_totals", "keep_na", "participant", "trial", "where", "blank"]
SLURM = ("partition", "account", "minutes", "memory_gb", "cpus", "tasks", "array_limit", "wait")
_ESTIMATORS = ["mle", "bayes", "hierarchical"]
Parser = argparse.ArgumentParser


def make_parser() -> Parser:
    """Each command sets `command` to "module:function" in this package."""
    parser = Parser(prog="igmstan", description="Fit the information gain model of the Wason task.")
    parser.add_argument("--version", action="version", version=f"igmstan {version('igmstan')}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    _analysis_commands(commands)
    _batch_commands(commands)
    _study_commands(_group(commands, "study", "run a simulation study"))
    _stan_commands(_group(commands, "stan", "use the Stan code without Python"))
    _command(commands, "setup", "setup:setup", "install CmdStan if need be, and build everything")
    _command(commands, "doctor", "setup:doctor", "show what is installed, and what to do")
    return parser


def _command(commands: Any, name: str, function: str, purpose: str) -> Parser:
    parser: Parser = commands.add_parser(
        name,
        help=purpose,
        description=purpose,
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    parser.set_defaults(command=function)
    return parser


def _group(commands: Any, name: str, purpose: str) -> Any:
    return commands.add_parser(name, help=purpose).add_subparsers(required=True, metavar="COMMAND")


def _files(parser: Parser) -> None:
    purpose = "CSV, TSV or xlsx; several, or a folder, are read as one data set"
    parser.add_argument("files", nargs="+", metavar="FILE", help=purpose)


def _analysis_commands(commands: Any) -> None:
    fit = _command(commands, "fit", "analysis:fit", "fit a file")
    _files(fit)
    add = fit.add_argument
    add(
        "--estimator",
        choices=_ESTIMATORS,
        help="default: bayes for one condition, else hierarchical",
    )
    add("--json", action="store_true", help="print JSON in place of a table")
    add("--conditions", action="store_true", help="also print each condition's estimates")
    add("--check", action="store_true", help="also print the model checks")
    add("--report", metavar="FILE.html", help="write a self-contained report")
    add("--save", metavar="FILE.nc", help="save the fit")
    _model_options(fit)
    _reading_options(fit, "--by", "--group-by")

    compare = _command(commands, "compare", "analysis:compare", "test whether groups differ")
    _files(compare)
    add = compare.add_argument
    add(
        "--by",
        dest="group",
        required=True,
        metavar="COLUMN",
        help="the column that names the groups",
    )
    add("--json", action="store_true", help="print JSON in place of tables")
    _add(
        compare, "prior", "sigma_scale", "factor_scale", "epsilon", "design_effect", "level", "seed"
    )
    _reading_options(compare, "--group-by")

    read = _command(commands, "read", "analysis:read", "show how a file is read")
    _files(read)
    _reading_options(read, "--by", "--group-by")


def _batch_commands(commands: Any) -> None:
    batch = _command(commands, "batch", "batch:run", "fit many data sets into a folder, or resume")
    add = batch.add_argument
    add("source", help="a long table, or a folder with a file for each data set")
    add("folder", help="where the results go")
    add("--estimator", choices=_ESTIMATORS, help="default: bayes, by the exact method")
    add("--dataset-column", metavar="COLUMN", help="names each row's data set (default: dataset)")
    add("--save-fits", action="store_true", help="also save each full fit")
    add("--shard", metavar="I/N", help="do the I-th of N shares, from 1")
    add("--output", metavar="FILE", help="collect into a .csv or .parquet file when done")
    _model_options(batch)
    _execution_options(batch)
    _reading_options(batch, "--by", "--group-by")

    _command(commands, "status", "batch:status", "show a batch's progress").add_argument("folder")
    add = _command(commands, "collect", "batch:collect", "write a batch's table").add_argument
    add("folder")
    add("output", help="a .csv or .parquet file")
    add("--partial", action="store_true", help="allow rows that are still missing")


def _study_commands(commands: Any) -> None:
    recovery = _command(commands, "recovery", "batch:recovery", "by default, the paper's study")
    design = _command(commands, "design", "batch:design", "how many participants do I need?")
    for study in (recovery, design):
        add, needed = study.add_argument, study is design
        add("--a", type=float, nargs="+", required=needed, help="true values of Pr(p)")
        add("--b", type=float, nargs="+", required=needed, help="the Pr(q) that goes with each")
        add("--n", type=int, nargs="+", required=needed, help="numbers of participants")
        add("--replicates", type=int, help="data sets for each")
        _add(study, "level", "design_effect")
    recovery.add_argument("--estimators", nargs="+", choices=_ESTIMATORS)
    recovery.add_argument(
        "--conditions", type=int, help="in each data set, for a hierarchical study"
    )
    recovery.add_argument("--sigma-a", type=float, help="the true spread of logit a")
    recovery.add_argument("--sigma-c", type=float, help="the true spread of logit c")
    design.add_argument("--threshold", type=float, help="a decisive Bayes factor (default: 10)")

    calibration = _command(commands, "calibration", "batch:calibration", "check a sampler's ranks")
    add = calibration.add_argument
    add("--estimator", choices=_ESTIMATORS[1:], help="default: hierarchical")
    add("--simulations", type=int, help="default: 500")
    add("--n", type=int, help="participants in each condition")
    add("--conditions", type=int)
    add("--true-sigma-scale", type=float, help="simulate from another prior than the one fitted")
    add("--true-prior", help="the same for --prior")
    _add(calibration, "sigma_scale")
    for study in (recovery, design, calibration):
        study.add_argument("--folder", help="keep the fits here, so that the study can resume")
        study.add_argument("--plot", metavar="FILE", help="save the figure (.png, .pdf or .svg)")
        study.add_argument("--output", metavar="FILE", help="save the table (.csv or .parquet)")
        _add(study, "prior", "epsilon", "seed")
        _execution_options(study)


def _stan_commands(commands: Any) -> None:
    add = _command(
        commands, "export", "analysis:stan_export", "write the library and programs"
    ).add_argument
    add("folder")
    add("--overwrite", action="store_true", help="replace files that differ")
    data = _command(
        commands, "data", "analysis:stan_data", "print a file's data as JSON for the programs"
    )
    _files(data)
    data.add_argument("--output", metavar="FILE.json", help="write it to a file")
    data.add_argument("--group", metavar="COLUMN", help="number this column as G and group")
    _add(data, "prior", "sigma_scale", "moderators", "factors", "epsilon", "design_effect")
    _reading_options(data, "--by", "--group-by")
    _command(commands, "path", "analysis:stan_path", "print the folder to give --include-paths")


_MODEL: dict[str, dict[str, Any]] = {
    "seed": {"type": int, "help": "repeat a result"},
    "epsilon": {"type": float, "help": "the rule's exception rate (default: 0.1)"},
    "design_effect": {
        "type": float,
        "help": "divides the counts and n (default: estimated from trials or patterns; else 1)",
    },
    "level": {"type": float, "help": "of the intervals (default: 0.95)"},
    "interval": {"choices": ["profile", "wald", "bootstrap"], "help": "mle"},
    "bootstrap": {"type": int, "metavar": "REPLICATES", "help": "mle"},
    "grid_resolution": {"type": float, "help": "mle"},
    "prior": {"help": "uniform, jeffreys, or four Beta shapes for a and c, as in 2,8,1,1"},
    "method": {"choices": ["nuts", "exact"], "help": "bayes"},
    "moderators": {"nargs": "+", "metavar": "COLUMN", "help": "columns that predict a and c"},
    "factors": {"nargs": "+", "metavar": "COLUMN", "help": "moderators whose numbers are codes"},
    "moderated": {"nargs": "+", "choices": ["a", "c"], "help": "what they predict (default: both)"},
    "sigma_scale": {"type": float, "help": "of the prior on the spreads (default: 1)"},
    "factor_scale": {"type": float, "help": "prior SD of a difference between levels (default: 1)"},
    "numeric_scale": {"type": float, "help": "prior SD of a numeric effect (default: 0.5)"},
    "chains": {"type": int},
    "warmup": {"type": int},
    "draws": {"type": int, "help": "kept from each chain"},
    "thin": {"type": int},
    "target_accept": {"type": float},
}


def _add(parser: Any, *names: str) -> None:
    for name in names:
        parser.add_argument(f"--{name.replace('_', '-')}", **_MODEL[name])


def _model_options(parser: Parser) -> None:
    _add(parser.add_argument_group("the model and its estimator"), *_MODEL)


def _reading_options(parser: Parser, *grouping_flags: str) -> None:
    add = parser.add_argument_group("reading the file").add_argument
    add(
        *grouping_flags,
        dest="by",
        nargs="+",
        metavar="COLUMN",
        help="add up rows that agree in these",
    )
    add("--participant", nargs="+", metavar="COLUMN", help="says who answered")
    add(
        "--no-participant",
        dest="participant",
        action="store_false",
        help="take every trial as another person's",
    )
    add("--trial", nargs="+", metavar="COLUMN", help="tells a person's trials apart (layout cards)")
    add(
        "--cards",
        nargs="+",
        metavar="NAME=ROLE",
        help="as in A=p K=not_p 2=q 7=not_q; or a file with the faces for each value of a column",
    )
    add("--chosen", nargs="+", metavar="COLUMN", help="lists the chosen cards; one for each item")
    add("--n-column", metavar="COLUMN", help="holds the number of participants")
    add("--layout", choices=["counts", "trials", "patterns", "frequencies", "cards"])
    add("--where", nargs="+", action="extend", metavar="COLUMN=VALUE", help="keep only these rows")
    add("--blank", choices=["none", "skip"], help="a blank answer is no card, or is left out")
    add("--sheet")
    add("--decimal", choices=[".", ","], metavar="MARK", help=". or ,")
    add("--delimiter", type=lambda text: "\t" if text in ("tab", "\\t") else text)
    add("--encoding")
    add("--keep-totals", action="store_true", help="accept a row that looks like a sum of others")
    add("--keep-na", action="store_true", help="take NA as a level, and not as a missing value")


def _execution_options(parser: Parser) -> None:
    add = parser.add_argument_group("where it runs").add_argument
    add("--workers", type=int, help="local processes (default: one for each CPU)")
    add("--time-limit", type=float, metavar="SECONDS", help="for one data set's chains")
    add("--retry", action="store_true", help="fit again those that failed or timed out")
    add("--slurm", action="store_true", help="submit a Slurm array")
    add("--partition")
    add("--account")
    add("--minutes", type=int, help="for each array task (default: 60)")
    add("--memory-gb", type=float, help="for each array task (default: 2)")
    add("--cpus", type=int, help="for each array task (default: 1)")
    add("--tasks", type=int, help="array tasks to share the work among (default: 50)")
    add("--array-limit", type=int, help="the most that run at once (default: 50)")
    add("--no-wait", dest="wait", action="store_false", help="return once the array is submitted")
