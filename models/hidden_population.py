"""How many people did three lists all miss?

The data is simulated, so the answer is known. Being on the clinic's list makes the shelter's more
likely, so treating the lists as independent gives too small a population.
"""

import numpy as np
import pandas as pd

import loglin_pymc as ll

rng, size = np.random.default_rng(1), 3000
clinic = rng.random(size) < 0.3
shelter = rng.random(size) < np.where(clinic, 0.45, 0.15)
police = rng.random(size) < 0.25
people = pd.DataFrame({"clinic": clinic, "shelter": shelter, "police": police}).astype(int)
listed = people[people.any(axis=1)]

table = ll.Table(listed, unobserved={"clinic": 0, "shelter": 0, "police": 0})
idata = ll.average(table, random_seed=1)
terms = ll.inclusion_probabilities(idata)
print(terms[["probability", "mcse", "prior"]].round(3).to_string())
print("Left out, as the lists cannot identify it:", *terms.attrs["unidentified"])

independent = ll.average(table, ["clinic + shelter + police"], random_seed=1)
for title, result in {"Averaged over models": idata, "Independent lists": independent}.items():
    print(f"\n{title}")
    print(ll.population_summary(result).round().astype(int).to_string(index=False))
print(f"\nThe true size is {size:,}.")
