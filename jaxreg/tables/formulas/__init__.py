"""Formulas such as `log(price) ~ area * town`.

formulaic gives the grammar of terms, and the polynomials and splines. Its evaluator is never used, since it calls
`eval`: `expressions` turns each variable into `steps`, from a fixed list, and those are all that a model file holds.
"""
