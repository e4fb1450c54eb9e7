"""Which of six traits of voters are directly linked? Reversible jump over 7.8 million models.

Data: 944 respondents to the American National Election Study of 1996, from statsmodels.
"""

import pandas as pd
from statsmodels.datasets import anes96

import loglin_pymc as ll

data = anes96.load_pandas().data
voters = pd.DataFrame(
    {
        "dole": data.vote == 1,
        "republican": data.PID >= 4,  # leaners included
        "conservative": data.selfLR >= 5,
        "degree": data.educ >= 5,
        "high_income": data.income >= 20,  # $50,000 or more
        "over_50": data.age > 50,
    }
)
table = ll.Table(voters, fixed=[])
print(table)

idata = ll.average(table, method="jump", random_seed=1)
run = idata.posterior.attrs
print(f"\n{run['sweeps']:,} sweeps of each chain; the draws hold {run['models_visited']:,} models")
print(f"The best model has a probability of {ll.best_models(idata)['probability'].iloc[0]:.3f}")

terms = ll.inclusion_probabilities(idata)
interactions = terms[terms.index.str.contains(":")].sort_values("probability", ascending=False)
print("\nThe most probable interactions")
print(interactions.head(12).round(3).to_string())

print("\nThe main odds ratios, each adjusted for the other four traits")
print(ll.odds_ratio_summary(idata)[["median", "lower", "upper", "p_equal"]].round(2).to_string())
