"""The quadrature engine: exact posteriors of two-parameter models, for many data sets at once.

A log posterior is weights · terms: the data give the weights, and the model gives the terms. The
trapezoid rule runs on a lattice over the two logits, in blocks of 8 × 8 nodes. Blocks that cannot
matter are dropped, and the rest are split until the posterior is smooth from node to node.
"""
