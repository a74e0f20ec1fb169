"""igmstan beside its peers, and the other timings in docs/performance.md.

    python scripts/benchmark [SECTION ...] [--ragni FILE] [--klauer FILE] [--seeds N]
                             [--workloads WORD ...]

It needs the `benchmark` extra and JAGS on PATH. Run it on a machine that is otherwise idle.
`tree_timings` is the part of `trees` that needs neither.
"""

import argparse
import warnings

import against_peers
import interface
import reading
import timings

import igmstan as igm

COMPARISONS = {
    "hierarchical": against_peers.hierarchical,
    "fresh": against_peers.fresh,
    "regression": against_peers.regression,
    "trees": against_peers.trees,
}
SECTIONS = {
    **COMPARISONS,
    "pooled": against_peers.pooled,
    "moderators": timings.moderators,
    "scale": timings.scale,
    "regression_scale": timings.regression_scale,
    "tree_timings": timings.trees,
    "functions": interface.functions,
    "commands": interface.commands,
    "analysis": timings.whole_analysis,
    "reading": reading.every_shape,
    "recovery": timings.recovery,
    "workers": timings.workers,
    "million": timings.million,
    "cold": timings.cold_start,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
parser.add_argument(
    "--ragni", help="Ragni et al.'s (2018) data with `study`, in place of a download"
)
parser.add_argument("--klauer", help="the patterns of Klauer et al.'s (2007) groups, for trees")
where = f"in {', '.join(COMPARISONS)}"
parser.add_argument("--seeds", type=int, default=3, help=f"how many to run {where} (3)")
parser.add_argument(
    "--workloads", nargs="+", default=(), metavar="WORD", help=f"parts of their names, {where}"
)
arguments = parser.parse_args()
if unknown := set(arguments.sections) - set(SECTIONS):
    parser.error(f"there is no section {unknown.pop()}")
if arguments.seeds < 1:
    parser.error("--seeds must be at least 1")
klauer = igm.read_selections(arguments.klauer) if arguments.klauer else None
choice = against_peers.Choice(arguments.seeds, arguments.workloads, klauer)
ragni = igm.read_selections(arguments.ragni) if arguments.ragni else igm.load_dataset("ragni2018")
warnings.simplefilter("ignore")
warnings.simplefilter("always", igm.ConvergenceWarning)
for name in arguments.sections or [name for name in SECTIONS if name != "tree_timings"]:
    print(f"\n## {name}", flush=True)
    SECTIONS[name](ragni, *[choice] * (name in COMPARISONS))
