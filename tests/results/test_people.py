"""Imputed and synthetic files."""

from itertools import product

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from scipy.special import expit, softmax
from scipy.stats import chi2

import loglin_pymc as ll
from loglin_pymc.results.posterior import Posterior
from tests.tables import QUIET

RUN = {"cores": 1, **QUIET}
WIDE = {"prior": ll.NormalPrior(scale=10), **RUN}


def fitted(table, formula=None, draws=100):
    formula = formula or "*".join(f"`{factor}`" for factor in table.factors)
    return ll.average(table, [formula], draws=draws, **WIDE)


def people(counts, columns):
    """From a count for each row of answers."""
    rows = pd.DataFrame(list(counts), columns=columns)
    return rows.loc[rows.index.repeat(list(counts.values()))].reset_index(drop=True)


def near(values, mean, sd):
    """Independent values have this mean and standard deviation, within four standard errors."""
    assert np.mean(values) == pytest.approx(mean, abs=4 * sd / len(values) ** 0.5)
    assert np.std(values) == pytest.approx(sd, rel=4 / (2 * len(values)) ** 0.5)


def beta_binomial(n, a, b):
    """The mean and standard deviation of its share."""
    p = a / (a + b)
    return p, (p * (1 - p) * (a + b + n) / (n * (a + b + 1))) ** 0.5


@pytest.fixture(scope="module")
def poll():
    counts = dict(zip(product("yo", ["yes", "no", None]), [50, 30, 300, 40, 90, 15], strict=True))
    return people(counts, ["age", "vote"])


@pytest.fixture(scope="module")
def at_random(poll):
    return fitted(ll.Table(poll, missing="at_random"), draws=500)


def test_imputations_vary_as_the_beta_binomial_does(poll, at_random):
    blank = (poll.age == "y") & poll.vote.isna()
    shares = [(c.vote[blank] == "no").mean() for c in ll.impute(at_random, poll, 200, **QUIET)]
    near(shares, *beta_binomial(300, 30, 50))


def test_synthetic_files_vary_as_the_beta_binomial_does(at_random):
    shares = [(f.age == "y").mean() for f in ll.synthesize(at_random, 2000, 200, **QUIET)]
    near(shares, *beta_binomial(2000, 380, 145))


def test_the_odds_of_a_blank_tilt_the_imputations(poll):
    table = ll.Table(poll, missing=ll.NotAtRandom({"vote": {"no": 3}}, scale=0))
    copies = ll.impute(idata := fitted(table, draws=500), poll, 100, **QUIET)
    blank = (poll.age == "y") & poll.vote.isna()
    no = np.random.default_rng(0).beta(30, 50, 100_000)
    exact = np.random.default_rng(1).binomial(300, 3 * no / (1 + 2 * no)) / 300
    near([(copy.vote[blank] == "no").mean() for copy in copies], exact.mean(), exact.std())
    with pytest.raises(ValueError, match="no odds for them"):
        ll.impute(idata, poll.assign(age=poll.age.shift()))


def test_a_seed_repeats_and_the_data_are_left_alone(poll, at_random):
    before = poll.copy()
    first, second = (ll.impute(at_random, poll, 2, **QUIET) for _ in range(2))
    assert first[0].equals(second[0]) and not first[0].equals(first[1])
    assert poll.equals(before)
    assert ll.impute(at_random, poll.head(0), 1)[0].equals(poll.head(0))


COLUMNS = {
    "text": pd.Series([" a", "b", None]),
    "object": pd.Series([True, False, None], dtype=object),
    "nullable": pd.Series([3, 1, None], dtype="Int8"),
    "boolean": pd.Series([True, False, None], dtype="boolean"),
    "single": pd.Series([0.1, 2.5, None], dtype="float32"),
    "coded": pd.Series([2, 1, 99], dtype="int16"),
    "ordered": pd.Series(pd.Categorical(["low", "high", "?"], ["low", "high", "?"], ordered=True)),
    "cut": pd.cut(pd.Series([10, 50, None]), [0, 18, 65]),
    "dates": pd.to_datetime(pd.Series(["2020-01-01", "2021-06-01", None])),
    "sample": pd.Series(["x", "y", None], dtype="string[pyarrow]"),
}


def test_a_saved_result_keeps_the_data_s_own_form(tmp_path):
    rng = np.random.default_rng(0)
    picks = {name: rng.choice(3, 80, p=[0.48, 0.48, 0.04]) for name in COLUMNS}
    data = pd.DataFrame({name: COLUMNS[name].array[picks[name]] for name in COLUMNS})
    data = data.assign(flag=rng.random(80) < 0.5, note=[[]] * 80).set_axis([*"abcd"] * 20)
    factors = {name: name for name in data.columns[:-1]} | {"text": "renamed"}
    table = ll.Table(data, factors=factors, missing="at_random", na_values=[99, "?"])
    ll.save(fitted(table, "+".join(table.factors)), tmp_path / "result.nc")
    idata = ll.load(tmp_path / "result.nc")
    (copy,), (new,) = ll.impute(idata, data, 1, **QUIET), ll.synthesize(idata, **QUIET)
    assert copy.index.equals(data.index) and copy.dtypes.equals(data.dtypes)
    assert copy[["flag", "note"]].equals(data[["flag", "note"]])
    assert new.dtypes.equals(data.dtypes[:-1]) and len(new) == 80
    for name, values in COLUMNS.items():
        assert copy[name][picks[name] < 2].equals(data[name][picks[name] < 2])
        assert set(copy[name]) == set(values[:2])
        assert set(new[name]) == ({"a", "b"} if name == "text" else set(values[:2]))


def test_a_labelled_file_is_filled_with_its_codes_or_its_labels(tmp_path):
    counts = {(1, 1): 30, (2, 2): 30, (1, 8): 4, (2, 9): 4}
    codes, path = people(counts, ["sex", "vote"]).astype(float), tmp_path / "poll.sav"
    labels = {"vote": {1: "yes", 2: "no", 8: "unsure", 9: "refused"}}
    pyreadstat.write_sav(codes, path, variable_value_labels=labels, missing_ranges={"vote": [9]})
    idata = fitted(ll.read_table(path, missing="at_random", na_values={"vote": [8]}))
    assert (ll.impute(idata, codes, 1, **QUIET)[0].vote == codes.sex).all()
    expected = codes.sex.map(labels["vote"])
    assert (ll.impute(idata, pd.read_spss(path), 1, **QUIET)[0].vote == expected).all()
    assert [*ll.synthesize(idata, **QUIET)[0].vote.cat.categories] == ["yes", "no"]


def test_a_text_file_as_pandas_reads_it(tmp_path):
    rows = ["01,TRUE,1,None", "02,FALSE,2,Some"] * 30 + [",TRUE,.,None", "02,,2,Some"]
    (path := tmp_path / "a.csv").write_text("\n".join(["area,ok,size,school", *rows]))
    idata = fitted(ll.read_table(path, missing="at_random"), "area*ok + ok*size + school")
    with pytest.raises(ValueError, match="keep_default_na=False"):
        ll.impute(idata, pd.read_csv(path))
    data = pd.read_csv(path, keep_default_na=False, na_values="")
    filled = ll.impute(idata, data, 1, **QUIET)[0].tail(2).to_numpy().tolist()
    assert filled == [[1, True, "1", "None"], [2, False, "2", "Some"]]


@pytest.mark.parametrize("missing", ["at_random", ll.NotAtRandom()])
def test_skips_stay_skipped(missing):
    counts = {("no", None): 60, ("yes", 1): 30, ("yes", 2): 30, ("yes", None): 9}
    data = people(counts | {(None, 1): 5, (None, None): 20}, ["drives", "daily"])
    table = ll.Table(data, missing=missing, skipped={"daily": {"drives": "no"}})
    idata = fitted(table, "drives + daily")
    for frame in [*ll.impute(idata, data, 3, **QUIET), *ll.synthesize(idata, **QUIET)]:
        assert (frame.daily.isna() == (frame.drives == "no")).all()
        assert set(frame.drives) == {"yes", "no"} and frame.dtypes.equals(data.dtypes)


def test_nobody_is_in_a_structural_zero_or_an_unobserved_cell():
    counts = {(0, 1): 30, (1, 0): 30, (1, 1): 30, (2, 1): 30, (0, None): 9, (None, 0): 9}
    data = people(counts, ["A", "B"])
    cells = {"structural_zeros": [{"A": 2, "B": 0}], "unobserved": [{"A": 0, "B": 0}]}
    idata = fitted(ll.Table(data, missing="at_random", **cells), "A + B")
    for frame in [*ll.impute(idata, data, 3, **QUIET), *ll.synthesize(idata, 999, **QUIET)]:
        assert (frame.A[frame.B == 0] == 1).all()


def test_fixed_totals_are_kept_and_are_not_imputed(poll):
    idata = fitted(ll.Table(poll, fixed="age", missing="at_random"))
    for frame in ll.synthesize(idata, m=5, **QUIET):
        assert frame.age.value_counts().equals(poll.age.value_counts())
    predicted = ll.predict_population(idata, {"y": 1000, "o": 3000}, **QUIET)
    assert (ll.synthesize(predicted, 400, **QUIET)[0].age == "y").sum() == 100
    with pytest.raises(ValueError, match="fixed the totals of 'age'"):
        ll.impute(idata, poll.assign(age=poll.age.shift()))


def test_a_level_of_blanks_is_synthesized_as_blanks(poll):
    idata = fitted(ll.Table(poll, missing="level"))
    shares = [f.vote.isna().mean() for f in ll.synthesize(idata, m=50, **QUIET)]
    near(shares, *beta_binomial(525, 315, 210))
    with pytest.raises(ValueError, match="missing='at_random'"):
        ll.impute(idata, poll)


def test_weighted_rows_describe_the_population():
    data = people({("yes", 4): 200, ("no", 1): 800, (None, 1.6): 400}, ["vote", "weight"])
    idata = fitted(ll.Table(data, weights="weight", missing="at_random"))
    imputed = pd.concat(copy.tail(400) for copy in ll.impute(idata, data, 50, **QUIET))
    for rows in imputed, pd.concat(ll.synthesize(idata, 400, 50, **QUIET)):
        assert (rows.vote == "yes").mean() == pytest.approx(0.5, abs=4 * 0.033 / 50**0.5)


@pytest.mark.parametrize("spread", [0, 2])
def test_imputations_are_as_clustered_as_the_answers(spread):
    rng, school = np.random.default_rng(0), np.arange(60).repeat(40)
    votes = 1.0 * (rng.random(2400) < expit(rng.normal(0, spread, 60))[school])
    data = pd.DataFrame({"school": school, "vote": votes}).assign(sex=rng.integers(2, size=2400))
    data.loc[::2, "vote"] = np.nan
    copies = ll.impute(
        fitted(ll.Table(data, clusters="school", missing="at_random")), data, **QUIET
    )
    given, hidden = (votes.reshape(60, 20, 2)[..., k].mean(axis=1) for k in (1, 0))
    drawn = [copy.vote.to_numpy().reshape(60, 40)[:, ::2].mean(axis=1) for copy in copies]
    # The squared gap between a school's halves is about χ² on 60, and is 5 times this if unrelated.
    ratio = np.mean((drawn - given) ** 2) / np.mean((hidden - given) ** 2)
    assert 60 / chi2.ppf(0.999, 60) < ratio < 60 / chi2.ppf(0.001, 60)


def agrees(rows, shares):
    """Binary rows against the chance of each cell, by a χ² test."""
    counts = np.bincount(
        rows.to_numpy(int) @ 2 ** np.arange(rows.shape[1])[::-1], None, len(shares)
    )
    expected = len(rows) * shares / shares.sum()
    assert chi2.sf(((counts - expected) ** 2 / expected).sum(), len(shares) - 1) > 1e-4


def items(count):
    rng = np.random.default_rng(0)
    answers = rng.random((600, count)) < np.where(rng.random((600, 1)) < 0.3, 0.8, 0.25)
    return pd.DataFrame(1.0 * answers).add_prefix("q").mask(rng.random((600, count)) < 0.03)


def follows_its_draw(idata, data, shares):
    """`shares` are of the first five items."""
    one = idata.isel(chain=[0], draw=[0], missing_dims="ignore")
    agrees(ll.synthesize(one, 20_000, **QUIET)[0].iloc[:, :5], shares)
    rows = pd.DataFrame(np.nan, range(20_000), data.columns).assign(q0=1.0)
    agrees(ll.impute(one, rows, 1, **QUIET)[0].iloc[:, 1:5], shares[16:])


def test_a_questionnaire_s_rows_follow_the_listed_cells():
    table = ll.Table(data := items(5), missing="at_random")
    idata = ll.average(table, method="simulated", target_mcse=0.1, **RUN)
    posterior, cells = Posterior.of(idata), np.array([*product([0, 1], repeat=5)])
    basis = table.decomposition.columns(posterior.terms, np.arange(len(cells))) * 32**0.5
    follows_its_draw(idata, data, softmax(basis @ posterior.rows("beta")[0]))


@pytest.mark.parametrize("count", [5, 12])
def test_rows_of_latent_classes_follow_their_margin(count):
    table = ll.Table(data := items(count), missing="at_random", latent={"kind": 2})
    model = ll.poisson_model(table, f"kind*({' + '.join(data)})")
    idata = ll.sample(model, draws=300, chains=2, **RUN)
    shares = ll.probabilities(idata, [*data][:5]).values[0, 0].ravel()
    follows_its_draw(idata, data, shares)
    assert [*ll.synthesize(idata, 1)[0]] == [*data]


def test_misclassified_answers_are_synthesized_as_true_ones():
    data = people({(True,): 3000, (False,): 7000}, ["test"])
    chances = pd.DataFrame([[0.9, 0.1], [0.2, 0.8]], ["ill", "well"], [True, False])
    idata = fitted(ll.Table(data, misclassified={"test": chances}))
    shares = [(f.test == "ill").mean() for f in ll.synthesize(idata, m=40, **QUIET)]
    near(shares, 1 / 7, ((0.21 / 0.49 + 6 / 49) / 10_000) ** 0.5)
    with pytest.raises(ValueError, match="would mix the two"):
        ll.impute(idata, data)


def test_rows_with_counts_must_be_spelt_out():
    cells = pd.read_csv(ll.datasets.path("slovenia"))
    idata = fitted(ll.Table(cells, counts="count", missing="at_random"))
    with pytest.raises(ValueError, match="stands for as many people") as error:
        ll.impute(idata, cells)
    rows = eval(str(error.value).partition("Pass ")[2][:-1], {"data": cells})
    assert ll.impute(idata, rows, 1)[0].notna().sum().tolist() == [cells["count"].sum()] * 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data.drop(columns="age"), "column 'age', which data= lacks"),
        (lambda data: data.set_index("age"), "reset_index"),
        (lambda data: data.replace("no", "maybe"), "'maybe' in row 51"),
        (lambda data: data[["age", "vote", "vote"]], "occurs 2 times"),
        (lambda data: "poll.csv", "must be a DataFrame"),
    ],
)
def test_other_data_are_refused(poll, at_random, change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ll.impute(at_random, change(poll))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [({"m": 0}, "m= must"), ({"n": 1.5}, "n= must"), ({"m": 2001}, "own"), ({"n": 10**9}, "limit")],
)
def test_impossible_sizes_are_refused(at_random, keywords, message):
    with pytest.raises(ValueError, match=message):
        ll.synthesize(at_random, **keywords)


def test_rates_are_refused():
    with pytest.raises(ValueError, match="events and not people"):
        ll.synthesize(fitted(ll.Table([30, 40], exposure=[100, 200])))
