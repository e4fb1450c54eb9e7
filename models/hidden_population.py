"""How many people did three lists all miss?

The data is simulated, so the answer is known. A fifth of the people are much easier to find than
the rest, so the lists overlap more than they would by chance, and suggest too small a population.
"""

import numpy as np
import pandas as pd

import loglin_pymc as ll

rng, size = np.random.default_rng(1), 3000
chance = rng.choice([0.1, 0.5], (size, 1), p=[0.8, 0.2])
people = pd.DataFrame(rng.random((size, 3)) < chance, columns=["clinic", "shelter", "police"])
people = people.astype(int)
listed = people[people.any(axis=1)]

table = ll.Table(listed, unobserved={"clinic": 0, "shelter": 0, "police": 0})
idata = ll.average(table, random_seed=1)
terms = ll.inclusion_probabilities(idata)
print(terms[["probability", "mcse", "prior"]].round(3).to_string())
print("Left out, as the lists cannot identify it:", *terms.attrs["unidentified"])

results = {
    "Allowing for unequal catchability": idata,
    "With no allowance": ll.average(table, heterogeneity=0, random_seed=1),
    "Independent lists": ll.average(table, ["clinic + shelter + police"], random_seed=1),
}
for title, result in results.items():
    print(f"\n{title}")
    print(ll.population_summary(result).round().astype(int).to_string(index=False))
print(f"\nThe true size is {size:,}.")
