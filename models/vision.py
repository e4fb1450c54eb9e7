"""A square table: do women see as well with the left eye as with the right?

Data: Stuart (1953). Grade 1 is the best.
"""

import pandas as pd

import loglin_pymc as ll

square = {("right", "left"): ll.Square([1, 2, 3, 4])}
table = ll.read_table(ll.datasets.path("vision"), counts="count", fixed=[], symmetry=square)
classical = {
    "right + left": "independence",
    "right + left + diagonal(right, left)": "quasi-independence",
    "symmetric(right, left)": "symmetry",
    "right + left + symmetric(right, left)": "quasi-symmetry",
    "right*left": "saturated",
}

posterior = ll.model_probabilities(ll.average(table, list(classical), random_seed=1))
fits = {formula: ll.maximum_likelihood(ll.poisson_model(table, formula)) for formula in classical}
deviances = pd.DataFrame(
    [(fit.deviance, fit.df) for fit in fits.values()], list(fits), ["deviance", "df"]
)
print("The classical models")
print(deviances.join(posterior).rename(classical).round(4).to_string())

idata = ll.average(table, random_seed=1)
print("\nThe components, over all hierarchical models. `shift` sets one eye against the other.")
print(ll.inclusion_probabilities(idata)[["probability", "mcse", "prior"]].round(3).to_string())
