"""Solvers in NumPy and SciPy, in float64.

With no discount, what a value is depends on the model's graph: which cycles can be left, and which cannot. Searching
that graph and factorising sparse matrices take arrays of no fixed shape. These solvers also compile nothing.
"""
