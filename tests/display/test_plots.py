from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.text import Text

import loglin_pymc as ll
from loglin_pymc.display.text import estimate

PLOTS = [
    "plot_mosaic",
    "plot_graph",
    "plot_model_probabilities",
    "plot_odds_ratios",
    "plot_fit",
    "plot_population",
    "plot_prior_posterior",
]


def assert_literal(ax):
    ax.figure.canvas.draw()
    texts = [text for text in ax.figure.findobj(Text) if "$" in text.get_text()]
    assert not any(text.get_parse_math() for text in texts)
    return texts


@pytest.mark.parametrize("name", PLOTS)
def test_a_plot_draws_on_the_given_axes_and_keeps_labels_as_text(hostile, name):
    figure, ax = pyplot.subplots(figsize=(9, 7))
    assert getattr(ll, name)(hostile, ax=ax) is ax
    assert pyplot.get_fignums() == [figure.number]
    assert figure.get_size_inches().tolist() == [9, 7]
    assert assert_literal(ax) or name in ("plot_fit", "plot_prior_posterior")


def test_sensitivity_plot(hostile_table):
    frame = ll.prior_sensitivity(hostile_table, [1, 2], method="laplace", draws=10)
    ax = ll.plot_prior_sensitivity(frame)
    assert assert_literal(ax)
    assert "_g:h" in [text.get_text() for text in ax.get_legend().get_texts()]
    assert len(ax.containers) == 4  # the main effects are in every model


def test_sensitivity_plot_of_an_estimate():
    table = ll.Table([[0, 50], [40, 9]], unobserved={"A": 0, "B": 0})
    frame = ll.prior_sensitivity(table, [1, 2], estimate=ll.population_size, draws=50)
    line = ll.plot_prior_sensitivity(frame).containers[0].lines[0]
    assert line.get_ydata().tolist() == frame["median"].tolist()


def test_mosaic_tiles_have_the_areas_and_colours_of_their_numbers(hair_eye):
    frame, tiles = ll.departures(hair_eye), ll.plot_mosaic(hair_eye).collections[0]
    boxes = [path.get_extents() for path in tiles.get_paths()]
    areas = np.array([box.width * box.height for box in boxes])
    np.testing.assert_allclose(areas / areas.sum(), frame["expected"] / 592, rtol=0.12)
    np.testing.assert_array_equal(tiles.get_array(), frame["median"])
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))


def test_a_mosaic_of_many_factors_shows_the_associated_ones(average):
    counts = np.ones((2,) * 8, int)
    counts[..., 0, 0] = counts[..., 1, 1] = 9
    idata = average(ll.Table(counts), ["A*B + C + D + E + F + G*H"])
    assert ll.departures(idata).index.names == ["A", "B", "G", "H"]
    with pytest.raises(ValueError, match="Name fewer in factors="):
        ll.plot_mosaic(idata, list("ABCDE"))


def test_the_forest_and_the_bars_show_their_numbers(ucb):
    frame = ll.odds_ratio_summary(ucb, "Admit", "Gender", "Dept")
    ax = ll.plot_odds_ratios(ucb, "Admit", "Gender", "Dept")
    ends = [segment[:, 0] for segment in ax.collections[0].get_segments()]
    np.testing.assert_allclose(ends, frame[["lower", "upper"]])
    assert ax.get_yticklabels()[0].get_text() == "Dept: A"
    bars = ll.plot_model_probabilities(ucb, 2).patches
    assert [bar.get_width() for bar in bars] == ll.best_models(ucb, 2)["probability"].tolist()


def test_a_forest_prints_each_estimate_and_pools_them(ucb):
    each = ll.risk_differences(ucb, "Admit", "Gender", "Dept").sel(Admit="Admitted")
    pooled = ll.risk_differences(ucb, "Admit", "Gender", adjust="Dept").sel(Admit="Admitted")
    ax = ll.plot_forest(each, pooled, ci_prob=0.5)
    frame = pd.concat([ll.summary(each, 0.5), ll.summary(pooled, 0.5)])
    lines = ax.collections[0].get_segments() + ax.collections[2].get_segments()
    np.testing.assert_allclose([line[:, 0] for line in lines], frame[["lower", "upper"]])
    printed = [label.get_text() for label in ax.child_axes[0].get_yticklabels()]
    assert printed == list(map(estimate, frame.itertuples()))
    assert ax.get_yticklabels()[-1].get_text() == "Pooled"
    assert (ax.get_title(), ax.get_xscale()) == ("Gender: Female vs Male", "linear")


def test_a_long_forest_keeps_the_largest_effects_either_way(hair_eye):
    ratios = ll.odds_ratios(hair_eye, "Hair", "Eye", reference="previous")
    ax = ll.plot_forest(ratios, top=3)
    sizes = abs(np.log(ll.summary(ratios)["median"])).nlargest(3)
    shown = abs(np.log(ax.collections[1].get_offsets()[:, 0]))
    np.testing.assert_allclose(sorted(shown), sorted(sizes))
    assert "3 of the largest among 9" in ax.get_xlabel()


def test_a_forest_of_studies_takes_their_heterogeneity(ucb):
    each = ll.odds_ratios(ucb, "Admit", "Gender", "Dept")
    ax = ll.plot_forest(each, ll.heterogeneity(ucb, "Admit", "Gender", "Dept"))
    labels = [label.get_text() for label in ax.get_yticklabels()]
    assert labels[-3:] == ["Dept: F", "Mean odds ratio", "New odds ratio"]


def test_the_size_of_a_hidden_population(lists):
    labels = [text.get_text() for text in ll.plot_population(lists).get_legend().get_texts()]
    assert f"median: {ll.population_summary(lists)['median'].item()}" in labels


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("plot_mosaic", ["Gendre"], "Did you mean 'Gender'"),
        ("plot_mosaic", [None, "Admit*Dpet"], "against="),
        ("plot_odds_ratios", ["Admit"], "both factors"),
        ("plot_population", [], "predict_population"),
        ("plot_prior_posterior", ["Admit:Dept"], "Admit:Dept.1"),
    ],
)
def test_a_refusal_says_what_to_do_and_leaves_no_figure(ucb, name, arguments, message):
    with pytest.raises(ValueError, match=message):
        getattr(ll, name)(ucb, *arguments)
    assert not pyplot.get_fignums()


def test_shared_axes_hold_the_data_of_every_plot(ucb, hair_eye):
    first, second = pyplot.subplots(2, sharex=True)[1]
    ll.plot_odds_ratios(hair_eye, "Hair", "Eye", ax=first)
    ll.plot_odds_ratios(ucb, "Admit", "Gender", ax=second)
    assert second.get_xlim()[1] > ll.odds_ratio_summary(hair_eye, "Hair", "Eye")["upper"].max()
