"""Rewriting and cutting an exported program in which an operator is missing.

`graphs` holds one in a form that can be edited and compiled, and `decomposing` rewrites it with the help of
`tracing`. `partition` cuts what is still refused into parts, by what `aliases` and `sizes` allow, and
`routines` describes those that run in PyTorch.
"""
