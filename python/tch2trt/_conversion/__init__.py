"""From a model to an engine.

`api` and `generation` are the ways in, and `jobs` has the steps that they share. If an operator is missing,
`recovery` tries decompositions, and then `splitting` leaves the rest to PyTorch.
"""
