"""Did Berkeley's six largest departments admit men and women at different rates in 1973?

Data: Bickel, Hammel and O'Connell (1975). The applicants by gender and department are held fixed.
"""

import loglin_pymc as ll

table = ll.read_table(ll.datasets.path("ucb"), counts="count", fixed=["Gender", "Dept"])
print(table)

idata = ll.average(table, random_seed=1)
print("\nModel probabilities")
print(ll.model_probabilities(idata).round(4).to_string())

print("\nOdds ratios of gender and admission. Above 1, women were rejected more.")
for title, control in {
    "Departments pooled": {},
    "Adjusted for department": {"adjust": "Dept"},
    "Within each department": {"given": "Dept"},
}.items():
    print(f"\n{title}")
    print(ll.odds_ratio_summary(idata, "Admit", "Gender", **control).round(3).to_string())

totals = 10 * table.counts.sum("Admit")
predicted = ll.predict_population(idata, totals, random_seed=1)
print("\nA finite population, with hypothetical totals: had these applicants been a random tenth")
print(f"of {int(totals.sum()):,} in each gender and department, its counts would be")
print(ll.population_summary(predicted, by=["Gender", "Admit"]).round().astype(int).to_string())
