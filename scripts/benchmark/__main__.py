"""igmstan beside its peers, and the other timings in docs/performance.md.

    python scripts/benchmark [SECTION ...] [--ragni FILE]

It needs the `benchmark` extra and JAGS on PATH. Run it on a machine that is otherwise idle.
"""

import argparse
import warnings

import against_peers
import interface
import reading
import timings

import igmstan as igm

SECTIONS = {
    "hierarchical": against_peers.hierarchical,
    "fresh": against_peers.fresh,
    "pooled": against_peers.pooled,
    "moderators": timings.moderators,
    "scale": timings.scale,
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
parser.add_argument("--ragni", help="the file of Ragni et al. (2018), in place of a download")
arguments = parser.parse_args()
ragni = igm.read_selections(arguments.ragni) if arguments.ragni else igm.load_dataset("ragni2018")
warnings.simplefilter("ignore")
warnings.simplefilter("always", igm.ConvergenceWarning)
for name in arguments.sections or SECTIONS:
    print(f"\n## {name}", flush=True)
    SECTIONS[name](ragni)
