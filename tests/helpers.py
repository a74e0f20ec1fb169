import json
import os
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import twin
from scipy.special import expit, logit

ROOT = Path(__file__).parents[1]
STORED = ROOT / "tests" / "stored"
FILES = ROOT / "tests" / "files"
SHARED = ROOT.parent / "shared" / "data"
CARDS = ["p", "not_p", "q", "not_q"]
# How many studies to simulate where each takes seconds to fit.
STUDIES = int(os.environ.get("IGMSTAN_TEST_STUDIES", "40"))
IGMSTAN = [sys.executable, "-m", "igmstan"]
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}


def code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page].read_text("utf-8"), re.DOTALL)


def commands_in(page):
    """The arguments of each igmstan command that a page of the manual shows."""
    lines = "".join(code_blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("igmstan ")]


def reference(name):
    return pd.read_csv(Path(__file__).with_name("reference") / f"{name}.csv")


def cases(name):
    return {row["case"]: row for _, row in reference(name).iterrows()}


def counts_of(row):
    return row[CARDS].to_numpy(int), int(row["n"])


def environment(**changes):
    return {**os.environ, **{name: str(value) for name, value in changes.items()}}


def run(*command, cwd=None, **variables):
    return subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=environment(**variables),
        capture_output=True,
        text=True,
    )


def wait_for(condition, seconds=180):
    end = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < end, "waited too long"
        time.sleep(0.02)
    return found


def run_cmdstan(executable, folder, data, arguments):
    """A built program under plain CmdStan, from a JSON file."""
    (folder / "data.json").write_text(json.dumps(data, default=np.ndarray.tolist))
    files = "data file=data.json output file=out.csv sig_figs=17 random seed=1"
    result = run(executable.path, *files.split(), *arguments.split(), cwd=folder)
    if result.returncode:
        raise RuntimeError(result.stdout + result.stderr)
    return pd.read_csv(folder / "out.csv", comment="#")


def simulate_population(n, logit_a, logit_c, sigmas, random):
    """A table of counts, from the twin."""
    n = np.asarray(n)
    a, c = (
        expit(random.normal(m, s, len(n))) for m, s in zip((logit_a, logit_c), sigmas, strict=True)
    )
    counts = random.binomial(n[:, None], twin.probabilities(a, c))
    return pd.DataFrame(counts, columns=CARDS).assign(n=n)


def long_table(datasets, conditions, seed=1):
    random = np.random.default_rng(seed)
    table = simulate_population([30] * datasets * conditions, logit(0.3), -1.7, (0.3, 0.4), random)
    return table.assign(dataset=np.repeat([f"set {i}" for i in range(datasets)], conditions))


BITS = np.array([[int(digit) for digit in f"{number:04b}"] for number in range(16)])
PATTERNS = [f"{number:04b}" for number in range(16)]


def with_rates(associations, rates):
    """16 probabilities with the odds ratios of `associations` and the card rates `rates`."""
    cells = np.array(associations, float)
    for _ in range(200):
        for card, rate in zip(BITS.T == 1, rates, strict=True):
            cells[card] *= rate / cells[card].sum()
            cells[~card] *= (1 - rate) / cells[~card].sum()
    return cells


def simulate_trials(people, trials, sigmas, random, a=0.26, c=0.1):
    """A row for each trial of people who differ in logit a and logit c."""
    own = (expit(random.normal(logit(m), s, people)) for m, s in zip((a, c), sigmas, strict=True))
    person = np.arange(people).repeat(trials)
    answers = random.binomial(1, twin.probabilities(*own)[person])
    return pd.DataFrame(answers, columns=CARDS).assign(participant=person)


def simulate_experiment(people, items, random, sigmas=(0.5, 0.8), slopes=0, odds=None, effect=0):
    """A row for each trial. `group` is between people, and `content` within them and between items.

    People differ in both logits, and by `slopes` in content's effect on them. `odds` are the
    associations between cards, as 16 weights. `effect` is deontic minus abstract in logit c.
    """
    person, item = np.divmod(np.arange(people * items), items)
    half = (item % 2 - 0.5)[:, None]
    own = random.normal([logit(0.3), logit(0.2)], sigmas, (people, 2))[person]
    own += half * (random.normal([0, effect], slopes, (people, 2))[person])
    rates = twin.probabilities(*expit(own).T)
    cells = np.tile(np.ones(16) if odds is None else odds, (len(rates), 1))
    for _ in range(1 if odds is None else 40):
        for card, rate in zip(BITS.T == 1, rates.T[..., None], strict=True):
            cells[:, card] *= rate / cells[:, card].sum(axis=1, keepdims=True)
            cells[:, ~card] *= (1 - rate) / cells[:, ~card].sum(axis=1, keepdims=True)
    answers = BITS[(cells.cumsum(axis=1) < random.random((len(cells), 1))).sum(axis=1).clip(max=15)]
    return pd.DataFrame(answers, columns=CARDS).assign(
        participant=[f"p{number}" for number in person],
        group=np.where(person % 2, "young", "old"),
        content=np.where(item % 2, "deontic", "abstract"),
        item=[f"rule {number}" for number in item],
    )
