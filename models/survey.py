"""From a survey of 300 to a population of 6,366, with the answer known.

The women of Fair (1978), from statsmodels, stand in for a population. Religiousness is known for
all of them, as from a census, and the other two factors only for a simple random sample.
"""

from statsmodels.datasets import fair

import loglin_pymc as ll

data = fair.load_pandas().data
people = data[["rate_marriage", "religious"]].astype(int).assign(affair=data.affairs > 0)
people = people.astype("category")  # so that the sample keeps any level that it misses
sample = people.sample(300, random_state=1)

table = ll.Table(sample, fixed=[], symmetry={"rate_marriage": ll.Ordinal()})
idata = ll.average(table, random_seed=1)
print(ll.check_fit(idata, random_seed=1))

predicted = ll.predict_population(idata, people["religious"].value_counts(), random_seed=1)
by = ["affair", "rate_marriage"]
counts = ll.population_summary(predicted, by)
counts["expansion"] = counts["observed"] * len(people) / len(sample)
counts["truth"] = ll.Table(people, factors=by).counts.values.ravel()
print("\nThe population, post-stratified by religiousness")
print(counts.round().astype(int).to_string())
