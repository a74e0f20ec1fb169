"""The four cards, and the 16 ways to choose among them."""

import numpy as np

CARDS = ("p", "not_p", "q", "not_q")
# Which cards each of the answers 0000 to 1111 selects.
CARDS_IN_PATTERN = (np.arange(16)[:, None] >> np.arange(3, -1, -1)) & 1
