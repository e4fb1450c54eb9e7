"""Example 2 of Forster's paper: is there a season for leukaemia?

Data: Santner and Duffy (1989). Months rotate, so each of the 64 models is a set of frequencies.
"""

import pandas as pd

import loglin_pymc as ll

cases = pd.read_csv(ll.datasets.path("leukaemia"))
table = ll.Table(cases, counts="count", symmetry={"month": ll.Cyclic(list(cases["month"]))})
priors = {"prior": ll.NormalPrior.from_dirichlet(0.5), "model_prior": "uniform"}  # the paper's

results = {
    method: ll.average(table, "all", **priors, method=method, random_seed=1)
    for method in ("bridge", "laplace", "bic")
}
models = ll.model_probabilities(results["bridge"]).rename(columns={"probability": "bridge"})
for method in ("laplace", "bic"):
    models[method] = ll.model_probabilities(results[method])["probability"]
print("Model probabilities. The paper's Table 2 has the last two columns.")
print(models.head(4).round(4).to_string())

print("\nMonthly means, averaged over the models")
means = ll.fitted_counts(results["bridge"])[["observed", "fitted", "lower", "upper"]]
print(means.round(1).to_string())
