"""The ways on when an operator is missing: decompositions, and then leaving it to PyTorch.

`recovery` leads. `graphs` holds an exported program in a form that can be edited and compiled, and
`decomposing` rewrites it with the help of `tracing`. `partition` cuts what is still refused into parts, by
what `aliases` and `sizes` allow, and `splitting` compiles those. `whole` runs and saves the parts, `routine`
is those in PyTorch, and `verification` checks it all.
"""
