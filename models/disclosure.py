"""Who could be recognised in a released sample, by age, children and education?

The women of Fair (1978), from statsmodels, stand in for a population, and a random tenth is
released. The risks come from that sample alone, and are then checked against the population.
"""

from statsmodels.datasets import fair

import loglin_pymc as ll

people = fair.load_pandas().data[["age", "children", "educ"]].astype("category")
sample = people.sample(frac=0.1, random_state=1)

table = ll.Table(sample, fixed=[])
idata = ll.average(table, max_order=2, random_seed=1)
risk = ll.disclosure_risk(idata, len(people))
expected = risk.attrs["expected_uniques"]

risk["population"] = ll.Table(people).counts.to_series()
alone = risk[sample.value_counts().reindex(risk.index) == 1]
print(f"{len(alone)} of the {len(sample)} records are unique in the sample.")
print(
    f"Unique in the population too: {expected:.1f} expected, {sum(alone.population == 1)} in fact."
)
print(
    f"Correct matches, if each is matched once: {alone['match'].sum():.1f} expected, "
    f"{sum(1 / alone.population):.1f} from the true counts."
)
print("\nThe records most at risk")
print(alone.nlargest(8, "match").round(3).to_string())
