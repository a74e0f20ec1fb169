"""Random streams that depend only on a seed, the data and their purpose."""

import hashlib
import secrets

import numpy as np

from igmstan.options import check_whole


def resolve_seed(seed: int | None) -> int:
    """The user's seed, or a new one small enough for JSON readers and R to keep exactly."""
    return secrets.randbits(52) if seed is None else check_whole("seed", seed, 0, 2**64 - 1)


def random_stream(seed: int, *identity: str) -> np.random.Generator:
    """Jobs that share a seed still get independent streams when their `identity` differs."""
    digest = hashlib.sha256("\0".join(identity).encode()).digest()
    return np.random.default_rng(np.random.SeedSequence([seed, int.from_bytes(digest[:16])]))
