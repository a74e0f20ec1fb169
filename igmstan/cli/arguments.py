"""The commands' arguments. One that is not given is absent, so Python's default applies."""

import argparse
import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

READING = ["by", "cards", "chosen", "n_column", "layout", "sheet", "decimal", "delimiter"]
READING += ["encoding", "keep_totals", "keep_na", "participant", "trial", "where", "blank"]
SLURM = ("partition", "account", "minutes", "memory_gb", "cpus", "tasks", "array_limit", "wait")
OF_MODEL = ("restrict", "parameters", "constants", "priors")
FOR_GROUPS = ("prior", "sigma_scale", "factor_scale", "level")
_FOR_HIERARCHIES = ("moderators", "factors", "chains", "warmup", "draws", "target_accept")
FOR_MODELS = ("hierarchical", "by_condition", *_FOR_HIERARCHIES, *OF_MODEL)
_ESTIMATORS = ["mle", "bayes", "hierarchical", "regression"]
_WORDS: dict[str, Any] = {"nargs": "+", "action": "extend"}
Parser = argparse.ArgumentParser


def make_parser() -> Parser:
    """Each command sets `command` to "module:function" in this package."""
    parser = Parser(prog="igmstan", description="Fit models of the Wason selection task.")
    parser.add_argument("--version", action="version", version=f"igmstan {version('igmstan')}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    _analysis_commands(commands)
    _batch_commands(commands)
    _study_commands(_group(commands, "study", "run a simulation study"))
    _stan_commands(_group(commands, "stan", "use the Stan code without Python"))
    add = _command(
        commands, "setup", "setup:setup", "install CmdStan, and build a model's programs"
    )
    add.of_model("model", *OF_MODEL)
    _command(commands, "doctor", "setup:doctor", "show what is installed, and what to do")
    return parser


def with_link_joined(arguments: Sequence[str]) -> list[str]:
    """`--link -4.4 16.5` as one word, which argparse can take neither for an option nor a file."""
    joined: list[str] = []
    for word in arguments:
        is_number = re.fullmatch(r"[-+]?\.?\d[-+\d.,eE]*", word)
        if is_number and joined[-1:] == ["--link"]:
            joined[-1] += f"={word}"
        elif is_number and joined and re.fullmatch(r"--link=[-+\d.eE]+,?", joined[-1]):
            joined[-1] = f"{joined[-1].rstrip(',')},{word}"
        else:
            joined.append(word)
    return joined


def _link(text: str) -> str | tuple[float, float]:
    if text == "free":
        return text
    try:
        intercept, slope = map(float, text.split(","))
    except ValueError:
        raise argparse.ArgumentTypeError(
            "give `free`, or an intercept and a slope, as in --link -4.4 16.5"
        ) from None
    return intercept, slope


class _Options:
    """Adds arguments to a parser, or to one of its groups."""

    def __init__(self, parser: Any) -> None:
        self.parser = parser

    def __call__(self, flags: str, text: str = "", metavar: str | None = None, **more: Any) -> None:
        self.parser.add_argument(*flags.split(), help=text, metavar=metavar, **more)

    def switch(self, flag: str, purpose: str, turns_off: str | None = None) -> None:
        action = "store_false" if turns_off else "store_true"
        self.parser.add_argument(flag, action=action, help=purpose, dest=turns_off)

    def of_model(self, *names: str) -> None:
        for name in names:
            self.parser.add_argument(f"--{name.replace('_', '-')}", **_MODEL[name])

    def group(self, title: str) -> "_Options":
        return _Options(self.parser.add_argument_group(title))


def _command(commands: Any, name: str, function: str, purpose: str) -> _Options:
    strict = {"argument_default": argparse.SUPPRESS, "allow_abbrev": False}
    parser = commands.add_parser(name, help=purpose, description=purpose, **strict)
    parser.set_defaults(command=function)
    return _Options(parser)


def _group(commands: Any, name: str, purpose: str) -> Any:
    return commands.add_parser(name, help=purpose).add_subparsers(required=True, metavar="COMMAND")


def _files(add: _Options, grouping: str = "--by --group-by") -> None:
    add("files", "CSV, TSV or xlsx; several, or a folder, are one data set", "FILE", nargs="+")
    _reading_options(add, grouping)


def _analysis_commands(commands: Any) -> None:
    add = _command(commands, "fit", "analysis:fit", "fit a file")
    add("--estimator", "default: bayes for one condition, else hierarchical", choices=_ESTIMATORS)
    add.switch("--json", "print JSON in place of a table")
    add.switch("--conditions", "also print each condition's estimates")
    add.switch("--terms", "also print a Bayes factor for each fixed term")
    add("--hypothesis", "also weigh this; may be repeated", "TEXT", action="append")
    add("--effects", "also print the estimates for each level of this grouping", "COLUMN")
    add.switch("--check", "also print the model checks")
    add("--report", "write a self-contained report", "FILE.html")
    add("--save", "save the fit", "FILE.nc")
    add.group("the model and its estimator").of_model(*_MODEL)
    _files(add)

    add = _command(commands, "compare", "compare:compare", "compare groups, or models")
    either = _Options(add.parser.add_mutually_exclusive_group(required=True))
    either("--by", "the column that names the groups", "COLUMN", dest="group")
    either("--models", "two or more, each as for `fit --model`", "NAME|FILE", nargs="+")
    add.switch("--json", "print JSON in place of tables")
    add.of_model("epsilon", "link", "design_effect", "seed")
    add("--report", "write a self-contained report", "FILE.html")
    add.group("with --by").of_model(*FOR_GROUPS)
    rivals = add.group("with --models")
    rivals.switch("--hierarchical", "fit each model hierarchically, and leave conditions out")
    rivals.switch("--by-condition", "a row for each condition and model")
    rivals.of_model(*_FOR_HIERARCHIES)
    add.group("for the last of --models").of_model(*OF_MODEL)
    _files(add, "--group-by")
    _files(_command(commands, "read", "analysis:read", "show how a file is read"))

    add = _command(commands, "simulate", "analysis:simulate", "print simulated data as CSV")
    _truth_options(add, needs_n=True)
    add("--output", "write them to a file", "FILE.csv")
    add.of_model("model", *OF_MODEL, "epsilon", "link", "seed")


def _batch_commands(commands: Any) -> None:
    add = _command(commands, "batch", "batch:run", "fit many data sets into a folder, or resume")
    add("source", "a long table, or a folder with a file for each data set")
    add("folder", "where the results go")
    add("--estimator", "default: bayes, by the exact method", choices=_ESTIMATORS)
    add("--dataset-column", "names each row's data set (default: dataset)", "COLUMN")
    add.switch("--save-fits", "also save each full fit")
    _question_options(add)
    add("--shard", "do the I-th of N shares, from 1", "I/N")
    add("--output", "collect into a .csv or .parquet file when done", "FILE")
    add.group("the model and its estimator").of_model(*_MODEL)
    _execution_options(add)
    _reading_options(add, "--by --group-by")

    _command(commands, "status", "batch:status", "show a batch's progress")("folder")
    add = _command(commands, "collect", "batch:collect", "write a batch's table")
    add("folder")
    add("output", "a .csv or .parquet file")
    add.switch("--partial", "allow rows that are still missing")


def _question_options(add: _Options) -> None:
    add("--term", "test this fixed term of the formula in each fit")
    add("--hypothesis", "or weigh this", "TEXT")


def _truth_options(add: _Options, *, needs_n: bool) -> None:
    add("--a", "true values of Pr(p)", type=float, nargs="+")
    add("--b", "the Pr(q) that goes with each", type=float, nargs="+")
    add("--values", "any model's true values, as in d=0.5,0.9", "NAME=NUMBERS", **_WORDS)
    add("--n", "numbers of participants", type=int, nargs="+", required=needs_n)


def _study_commands(commands: Any) -> None:
    recovery = _command(commands, "recovery", "batch:recovery", "by default, the paper's study")
    design = _command(commands, "design", "batch:design", "how many participants do I need?")
    for add in (recovery, design):
        _truth_options(add, needs_n=add is design)
        add("--replicates", "data sets for each", type=int)
        add("--sigma-a", "the true spread of logit a", type=float)
        add("--sigma-c", "the true spread of logit c", type=float)
        add("--sigma", "any model's true spreads, as in d=0.5", "NAME=NUMBER", **_WORDS)
        add.of_model("level", "design_effect")
    recovery("--estimators", nargs="+", choices=_ESTIMATORS[:3])
    recovery("--conditions", "in each data set, for a hierarchical study", type=int)
    design("--trials", "that a person gives in a group (default: 1)", type=int)
    design.switch("--within", "every person is in every group")
    design("--fit", "draw the effects from this saved fit, in place of true values", "FILE.nc")
    _question_options(design)
    design.of_model("formula", "sigma_scale", "factor_scale")
    design("--threshold", "a decisive Bayes factor (default: 10)", type=float)

    add = calibration = _command(commands, "calibration", "batch:calibration", "check the sampler")
    add("--estimator", "default: hierarchical", choices=_ESTIMATORS[1:])
    add("--simulations", "default: 500", type=int)
    add("--n", "participants in each condition, or in a formula's default design", type=int)
    add("--conditions", type=int)
    add("--true-sigma-scale", "simulate from another prior than the one fitted", type=float)
    add("--true-prior", "the same for --prior")
    add("--data", "a formula's design; the answers are ignored", "FILE", dest="files", nargs="+")
    add.of_model("method", "formula", "factors", "sigma_scale", "factor_scale", "numeric_scale")
    _reading_options(add, "--by --group-by")
    for add in (recovery, design, calibration):
        add("--folder", "keep the fits here, so that the study can resume")
        add("--plot", "save the figure (.png, .pdf or .svg)", "FILE")
        add("--output", "save the table (.csv or .parquet)", "FILE")
        add.of_model("model", *OF_MODEL, "prior", "epsilon", "link", "seed")
        _execution_options(add)


def _stan_commands(commands: Any) -> None:
    add = _command(commands, "export", "analysis:stan_export", "write the library and programs")
    add("folder")
    add.switch("--overwrite", "replace files that differ")
    add = _command(commands, "data", "analysis:stan_data", "print a file's data as JSON for Stan")
    add("--output", "write it to a file", "FILE.json")
    add("--group", "number this column as G and group", "COLUMN")
    add.of_model("prior", "sigma_scale", "moderators", "factors", "epsilon", "design_effect")
    add.of_model("formula", "link", "model", *OF_MODEL)
    _files(add)
    _command(commands, "path", "analysis:stan_path", "print the folder to give --include-paths")


_MODEL: dict[str, dict[str, Any]] = {
    "model": {
        "metavar": "NAME|FILE",
        "help": "information_gain (the default), independence, inference_guessing, "
        "heuristic_analytic, one of the last two with _relaxed, an .eqn file, or a Stan file",
    },
    "restrict": {"action": "append", "metavar": "RULE", "help": "a tree: d=s or x=0.5; repeatable"},
    "parameters": {"nargs": "+", "metavar": "NAME", "help": "a Stan file's, in its order"},
    "constants": {"nargs": "+", "type": float, "metavar": "NUMBER", "help": "a Stan file's"},
    "priors": {**_WORDS, "metavar": "NAME=U,V", "help": "Beta priors in a tree or a Stan file"},
    "seed": {"type": int, "help": "repeat a result"},
    "epsilon": {"type": float, "help": "the rule's exception rate (default: 0.1)"},
    "link": {"type": _link, "help": "an intercept and a slope (default: -2.37 9.06), or free"},
    "formula": {
        **_WORDS,
        "metavar": "TEXT",
        "help": "as in 'age * content + (1 | participant)', or 'a ~ 1' 'c ~ age'; "
        "implies the regression estimator",
    },
    "design_effect": {"type": float, "help": "divides counts (default: from trials or patterns)"},
    "level": {"type": float, "help": "of the intervals (default: 0.95)"},
    "interval": {"choices": ["profile", "wald", "bootstrap"], "help": "mle"},
    "bootstrap": {"type": int, "metavar": "REPLICATES", "help": "mle"},
    "grid_resolution": {"type": float, "help": "mle"},
    "prior": {"help": "uniform, jeffreys, or four Beta shapes for a and c, as in 2,8,1,1"},
    "method": {"choices": ["nuts", "exact"], "help": "bayes"},
    "moderators": {"nargs": "+", "metavar": "COLUMN", "help": "predict the parameters"},
    "factors": {"nargs": "+", "metavar": "COLUMN", "help": "moderators whose numbers are codes"},
    "moderated": {"nargs": "+", "metavar": "NAME", "help": "what they predict (default: all)"},
    "sigma_scale": {"type": float, "help": "of the prior on the spreads (default: 1)"},
    "factor_scale": {"type": float, "help": "prior SD of a difference between levels (default: 1)"},
    "numeric_scale": {"type": float, "help": "prior SD of a numeric effect (default: 0.5)"},
    **{name: {"type": int} for name in ("chains", "warmup", "thin")},
    "draws": {"type": int, "help": "kept from each chain"},
    "target_accept": {"type": float},
}


def _reading_options(command: _Options, grouping: str) -> None:
    add = command.group("reading the file")
    add(grouping, "add up rows that agree in these", "COLUMN", dest="by", nargs="+")
    add("--participant", "says who answered", "COLUMN", nargs="+")
    add.switch("--no-participant", "take every trial as another person's", "participant")
    add("--trial", "tells a person's trials apart (layout cards)", "COLUMN", nargs="+")
    add("--cards", "as in A=p K=not_p 2=q 7=not_q; or a file of such maps", "NAME=ROLE", nargs="+")
    add("--chosen", "lists the chosen cards; one for each item", "COLUMN", nargs="+")
    add("--n-column", "holds the number of participants", "COLUMN")
    add("--layout", choices=["counts", "trials", "patterns", "frequencies", "cards"])
    add("--where", "keep only these rows", "COLUMN=VALUE", nargs="+", action="extend")
    add("--blank", "a blank answer is no card, or is left out", choices=["none", "skip"])
    add("--sheet")
    add("--decimal", ". or ,", "MARK", choices=[".", ","])
    add("--delimiter", type=lambda text: "\t" if text in ("tab", "\\t") else text)
    add("--encoding")
    add.switch("--keep-totals", "accept a row that looks like a sum of others")
    add.switch("--keep-na", "take NA as a level, and not as a missing value")


def _execution_options(command: _Options) -> None:
    add = command.group("where it runs")
    add("--workers", "local processes (default: one for each CPU)", type=int)
    add("--time-limit", "for one data set's chains", "SECONDS", type=float)
    add.switch("--retry", "fit again those that failed or timed out")
    add.switch("--slurm", "submit a Slurm array")
    add("--partition")
    add("--account")
    add("--minutes", "for each array task (default: 60)", type=int)
    add("--memory-gb", "for each array task (default: 2)", type=float)
    add("--cpus", "for each array task (default: 1)", type=int)
    add("--tasks", "array tasks to share the work among (default: 50)", type=int)
    add("--array-limit", "the most that run at once (default: 50)", type=int)
    add.switch("--no-wait", "return once the array is submitted", "wait")
