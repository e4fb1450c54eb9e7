"""Extend a factory's model: learn how far the effect of gender varies between departments.

Data: Bickel, Hammel and O'Connell (1975). PyMC compiles the extended model, which takes a while.
"""

import arviz as az
import pymc as pm

import loglin_pymc as ll

table = ll.read_table(ll.datasets.path("ucb"), counts="count", fixed=["Gender", "Dept"])
formula = "Admit*Gender*Dept"
stock = ll.multinomial_model(table, formula, ll.NormalPrior())

# A variance of τ²/4 gives a department's log odds ratio a spread of τ around the common one.
with pm.Model() as extended:
    tau = pm.LogNormal("tau", -1, 0.75)
    ll.multinomial_model(table, formula, ll.NormalPrior({"Admit:Gender:Dept": tau**2 / 4}))

evidence = {}
for name, model in {"stock": stock, "extended": extended}.items():
    idata = ll.sample(model, random_seed=1, progressbar=False)
    evidence[name] = ll.log_marginal_likelihood(model, idata, random_seed=1)
    ratios = ll.odds_ratio_summary(idata, "Admit", "Gender", given="Dept")
    print(f"The {name} model: {evidence[name]}")
    print(ratios[["median", "lower", "upper"]].round(2).to_string(), end="\n\n")

print(az.summary(idata, var_names="tau"), end="\n\n")
print("For the extended model:", ll.bayes_factor(evidence["extended"], evidence["stock"]))
