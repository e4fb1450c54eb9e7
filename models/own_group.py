"""A symmetry of your own: the seasons rotate, and the months of a season are interchangeable.

Data: Santner and Duffy (1989). Three generators give this group of 5,184 permutations.
"""

import loglin_pymc as ll

months = ["Dec", "Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov"]
seasons = ll.Permutations(
    [
        dict(zip(months, months[3:] + months[:3], strict=True)),  # one season on
        {"Dec": "Jan", "Jan": "Dec"},  # these two shuffle the winter
        {"Jan": "Feb", "Feb": "Jan"},
    ]
)
path = ll.datasets.path("leukaemia")
table = ll.read_table(path, counts="count", symmetry={"month": seasons})

# Here the dimensions tell the components apart. `table.basis(term)` shows any one's vectors.
meanings = {1: "alternate seasons", 2: "a yearly wave", 8: "months within seasons"}
terms = table.components[["dimension"]]
terms = terms.assign(meaning=terms["dimension"].map(meanings))

idata = ll.average(table, random_seed=1)
print(
    terms.join(ll.inclusion_probabilities(idata)[["probability", "mcse", "prior"]], how="inner")
    .round(3)
    .to_string()
)

print("\nMonthly means, averaged over the models")
print(ll.fitted_counts(idata)[["observed", "fitted", "lower", "upper"]].round(1).to_string())
