"""From `--model NAME|FILE`, and the options that describe it, to a model and its true values."""

from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path

import igmstan as igm
from igmstan._support.text import listing
from igmstan.backend.programs import prebuilt_only
from igmstan.errors import InputError
from igmstan.models import DEFAULT_MODEL, MODEL_NAMES
from igmstan.models.model import Model
from .arguments import OF_MODEL
from .shared import Given, take

_STAN_ENDINGS = (".stan", ".stanfunctions")


def with_model(given: Given) -> Given:
    """With `model` as the Python interface takes it."""
    described = take(given, OF_MODEL)
    if "model" not in given and not described:
        return given
    with prebuilt_only() if "shard" in given else nullcontext():
        return given | {"model": model_named(given.get("model", DEFAULT_MODEL), described)}


def model_named(text: str, described: Given) -> str | Model:
    """`described` holds those of OF_MODEL that were given."""
    is_stan = Path(text).suffix.lower() in _STAN_ENDINGS
    if text not in MODEL_NAMES and not Path(text).expanduser().is_file():
        raise InputError(
            f"The model {text!r} is no file, and none of ours: {listing(MODEL_NAMES)}."
        )
    takes = ("parameters", "constants", "priors") if is_stan else ("restrict", "priors")
    if strays := [name for name in described if name not in takes or text == DEFAULT_MODEL]:
        kind = {"restrict": "a tree", "priors": "a tree or a Stan file"}.get(
            strays[0], "a Stan file"
        )
        raise InputError(f"--{strays[0]} is for {kind}, and the model is {text}.")
    priors = _numbers_by_name("--priors", described.get("priors", ()), "a=2,8")
    shapes: Given = {name: tuple(pair) for name, pair in priors.items()}
    if not is_stan:
        if text == DEFAULT_MODEL:
            return text
        return igm.read_tree(text, described.get("restrict", ()), priors=shapes)
    if "parameters" not in described:
        raise InputError(f"Name the parameters of {text}, as in --parameters a c.")
    constants = described.get("constants", ())
    return igm.read_stan_model(text, described["parameters"], constants=constants, priors=shapes)


def with_truth(given: Given) -> Given:
    """With --values and --sigma under their names in Python."""
    if values := _numbers_by_name("--values", given.pop("values", ()), "a=0.2,0.4"):
        if take(given, ["a", "b"]):
            raise InputError("Give the true values either with --a and --b, or with --values.")
        given["a"] = values
    for name, sigma in _numbers_by_name("--sigma", given.pop("sigma", ()), "a=0.5").items():
        if f"sigma_{name}" in given or len(sigma) > 1:
            raise InputError(f"Give one spread for {name}.")
        given[f"sigma_{name}"] = sigma[0]
    return given


def _numbers_by_name(option: str, pairs: Iterable[str], example: str) -> dict[str, list[float]]:
    """From words such as a=0.2,0.4."""
    found = {}
    for pair in pairs:
        name, _, numbers = pair.partition("=")
        if name in found:
            raise InputError(f"{option} names {name!r} twice.")
        try:
            found[name] = [*map(float, numbers.split(","))]
        except ValueError:
            raise InputError(f"{option} has {pair!r}, but takes words such as {example}.") from None
    return found
