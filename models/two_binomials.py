"""Example 1 of Forster's paper: do two groups of fixed size share one success rate?

Data: Lang (1996). The paper gives a Bayes factor of 1.74, and 10.94 for an incorrect analysis.
"""

import numpy as np

import loglin_pymc as ll

path = ll.datasets.path("lang")
table = ll.read_table(path, counts="count", fixed="group")
prior = ll.NormalPrior.from_dirichlet(0.5)  # a variance of π²/2
different = ll.poisson_model(table, "group*outcome", prior)
shared = ll.poisson_model(table, "outcome", prior)

print("For different rates against a shared one")
for method in ("laplace", "bic", "bridge", "savage-dickey"):
    print(" ", ll.bayes_factor(different, shared, method=method, random_seed=1))

# The mistake is to model the group sizes, which the design chose, and to give them a tight prior.
# Sizes of 50 and 75 then contradict that prior, and the interaction takes some of the blame.
unfixed = ll.read_table(path, counts="count", fixed=[])
tight = ll.NormalPrior({"group": 1e-3, "outcome": np.pi**2 / 2, "group:outcome": np.pi**2 / 2})
wrong = [ll.poisson_model(unfixed, f, tight) for f in ("group*outcome", "group + outcome")]

print("Incorrectly, with a prior on the group sizes")
for method in ("laplace", "bridge"):
    print(" ", ll.bayes_factor(*wrong, method=method, random_seed=1))
