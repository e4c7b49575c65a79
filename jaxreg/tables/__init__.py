"""From files and data frames to a design matrix, and the model that predicts from them.

`sources` gives blocks of cells, `cells` says what they mean, and `training` learns an `Encoding` from them.
`formulas` reads a formula, and `calls` lets the public fits take one, or a frame.
JAX is imported only inside the functions that need it, so that prediction starts quickly.
"""
