"""`igmstan stan`."""

import json

import igmstan as igm
from igmstan._support.files import write_file
from igmstan.cli.shared import Given, check_outputs, read_file, with_prior


def export(given: Given) -> None:
    print(*igm.export_stan(**given), sep="\n")


def data(given: Given) -> None:
    output = given.pop("output", None)
    check_outputs(given, output)
    selections = read_file(
        given, [*given.get("moderators", []), *filter(None, [given.get("group")])]
    )
    text = json.dumps(igm.stan_data(selections, **with_prior(given)))
    if output:
        write_file(output, f"{text}\n".encode())
    else:
        print(text)


def path(_: Given) -> None:
    print(igm.stan_include_path())
