"""The moves that warm-up turns on only for some tables, against samplers that lack them."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from scipy.stats import norm

import loglin_pymc as ll
from loglin_pymc.infer.diagnostics import effective_size, mcse
from loglin_pymc.infer.jump import anchors, chain, ensemble, schedule, tuning
from loglin_pymc.model.priors.adaptive import MAIN, SPREAD
from tests.tables import QUIET, agree, mean_and_error


@pytest.fixture
def tunings(monkeypatch):
    """What the chains had seen at each tuning, and what came of it."""
    found, tune = [], ensemble.tune

    def recorded(problem, switches, seen, earlier):
        found.append((seen, tune(problem, switches, seen, earlier)))
        return found[-1][1]

    monkeypatch.setattr(ensemble, "tune", recorded)
    return found


@pytest.mark.parametrize("prior", [ll.NormalPrior(), ll.AdaptivePrior()])
def test_rival_terms_swap_places(prior, tunings):
    """A and B nearly repeat each other, so C needs one of them."""
    table = ll.Table([[[300, 200], [21, 19]], [[18, 22], [215, 290]]])
    keywords = {"prior": prior, "model_prior": 0.3, "target_mcse": 0.003, **QUIET}
    bridged, jumped = (ll.average(table, method=m, **keywords) for m in ("bridge", "jump"))
    found = tunings[-1][1].schedule
    assert found.partners.max() >= 0
    assert np.bincount(found.scan).max() > 1
    assert agree(*map(ll.inclusion_probabilities, (bridged, jumped)))


@pytest.mark.parametrize("seed", range(6))
def test_a_term_that_seldom_leaves_gives_way_to_one_that_repeats_it(seed):
    counts = [[[51200, 1020], [980, 48800]], [[48800, 980], [1020, 51200]]]
    bridged, jumped = (
        ll.average(ll.Table(counts), method=method, random_seed=seed, progressbar=False)
        for method in ("bridge", "jump")
    )
    assert ll.inclusion_probabilities(bridged).probability["A:B"] < 0.995
    assert agree(*map(ll.inclusion_probabilities, (bridged, jumped)))


def test_a_large_term_is_redrawn_in_part(tunings):
    rng = np.random.default_rng(0)
    events = rng.binomial(12, expit(rng.normal(-2, 0.7, 250)))
    table = ll.Table(np.c_[events, 12 - events], fixed="A")
    jumped = ll.average(table, keep="A:B", method="jump", **QUIET)
    assert tunings[-1][0].load.max() > 1
    sampled = ll.sample(ll.multinomial_model(table, "A*B"), **QUIET)
    (first, error), (second, other) = (
        mean_and_error(np.log(ll.probabilities(each).sel(B=0)).std("A"))
        for each in (jumped, sampled)
    )
    assert abs(first - second) < 4 * np.hypot(error, other)


def test_a_term_that_can_hardly_be_redrawn_gets_a_move_of_its_own(tunings):
    """Given the main effect the levels are independent, so quadrature gives their spreads."""
    rng = np.random.default_rng(0)
    events = rng.binomial(2, expit(rng.normal(-1, 1, 900)))
    table = ll.Table(np.c_[events, 2 - events], fixed="A")
    idata = ll.average(table, keep="A:B", method="jump", **QUIET)
    assert tunings[-1][0].load.max() > 3
    pi = ll.probabilities(idata, "B", given="A").sel(B=0)
    assert np.median(effective_size(pi.values)) > 500

    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    main, log_sd = np.meshgrid(np.linspace(-1.6, -0.4, 61), np.linspace(-2, 1, 121))
    p, seen = expit(main[..., None] + np.exp(log_sd)[..., None] * nodes), np.arange(3)[:, None]
    joint = weights * p[..., None, :] ** seen * (1 - p[..., None, :]) ** (2 - seen)
    log_density = np.log(joint.sum(axis=-1)) @ np.bincount(events) - main**2 / 8
    log_density -= (log_sd - np.log(0.4 / np.sqrt(2))) ** 2 / (2 * np.log(2.5) ** 2)
    squares = (joint * p[..., None, :] ** 2).sum(axis=-1) / joint.sum(axis=-1)
    for count, exact in enumerate(np.tensordot(softmax(log_density), squares)):
        mean, error = mean_and_error((pi.isel(A=events == count) ** 2).mean("A"))
        assert abs(mean - exact) < 4 * error


@pytest.mark.parametrize("fixed", [None, "A"])
def test_wide_anchors_move_without_their_dense_factor(fixed, tunings, monkeypatch):
    for module, name, value in (
        (anchors, "_WIDE", 3),
        (anchors, "_LONGER", 0),
        (schedule, "_COSTLY", 0),
        (schedule, "RAREST", 0),
    ):
        monkeypatch.setattr(module, name, value)
    table = ll.Table([[40, 1], [2, 25], [9, 8], [0, 6], [70, 30]], fixed=fixed)
    both = [ll.average(table, method=m, draws=4000, **QUIET) for m in ("jump", "bridge")]
    found = tunings[-1][1]
    assert len(found.metric.wide) == (4 if fixed else 8)
    assert found.schedule.periods[1] > both[0].posterior.attrs["sweeps"]
    for power in 1, 2:
        (first, error), (second, other) = (
            mean_and_error(np.log(ll.probabilities(each)) ** power) for each in both
        )
        assert (abs(first - second) < 4 * np.hypot(error, other)).all()


def test_the_sure_parents_of_a_slow_term_become_anchors(tunings, monkeypatch):
    """As if every term in doubt were slow, and warm-up were a long run."""
    monkeypatch.setattr(anchors, "_CERTAIN", np.inf)
    monkeypatch.setattr(tuning, "_LONG_RUN", 500)
    monkeypatch.setattr(ensemble, "_TARGET_SHARE", 0.02)
    monkeypatch.setattr(tuning.Statistics, "slow", property(lambda seen: seen.variances > 0))
    table = ll.Table([[[300, 60], [70, 90]], [[80, 60], [120, 410]]])
    bridged, jumped = (ll.average(table, method=m, **QUIET) for m in ("bridge", "jump"))
    assert len(tunings[-1][1].conditionals.anchors) == 6
    assert agree(*map(ll.inclusion_probabilities, (bridged, jumped)))


def test_gradients_alone_find_the_mode_that_newton_finds(monkeypatch):
    table = ll.Table(np.random.default_rng(0).poisson(3, (6, 5)))
    fits, fit = [], chain.fit_mode

    def both(*arguments):
        fits.append([])
        for least in 1, 1000:
            monkeypatch.setattr(chain, "LARGE", least)
            fits[-1].append(fit(*arguments[:4]))
        return fits[-1][1]

    monkeypatch.setattr(ensemble, "_SMALL", 0)  # so that the first fit holds the scales too
    for module in chain, ensemble:
        monkeypatch.setattr(module, "fit_mode", both)
    ll.average(table, method="jump", draws=50, cores=1, **QUIET)
    for climbed, newton in fits:
        assert np.isnan(climbed.log_evidence)
        np.testing.assert_allclose(climbed.mode, newton.mode, atol=1e-3)


def test_many_levels_that_suit_no_multilevel_model_are_averaged_by_jumping():
    counts = np.random.default_rng(0).poisson(6, (150, 2))
    counts[0, 0] = 0
    table = ll.Table(counts, structural_zeros={"A": 0, "B": 0})
    jumped, bridged = (ll.average(table, method=method, **QUIET) for method in ("auto", "bridge"))
    assert jumped.posterior.attrs["method"] == "jump"
    assert agree(*map(ll.inclusion_probabilities, (bridged, jumped)))


def test_the_map_of_an_entering_scale_does_not_change_the_answer(monkeypatch):
    """The map that tuning finds is so near the identity that ranks cannot see a fault in it."""
    tune = ensemble.tune

    def far_from_the_identity(*arguments):
        found = tune(*arguments)
        return found._replace(scale_map=0 * found.scale_map + [[-2.0], [0.6]])

    monkeypatch.setattr(ensemble, "tune", far_from_the_identity)
    table = ll.Table([[[30, 20], [22, 28]], [[26, 24], [19, 37]]])
    ours, exact = (
        ll.inclusion_probabilities(ll.average(table, "graphical", method=method, **QUIET))
        for method in ("jump", "bridge")
    )
    assert (abs(ours - exact).probability <= 4 * np.hypot(ours.mcse, exact.mcse) + 1e-9).all()


@pytest.mark.parametrize("seed", range(4))
def test_the_long_tail_of_an_empty_level_is_reached(seed):
    """The data cut off only one side of the log odds, whose prior deviation is 8 × SPREADᶻ."""
    x, z = np.linspace(0.01, 3000, 60_000)[:, None], np.linspace(-6, 6, 121)
    exact = (norm.pdf(x, 0, 8 * SPREAD**z) * norm.pdf(z) * expit(x) ** 50).sum(axis=1)
    table = ll.Table([[0, 0], [20, 30]])
    keywords = {"prior": ll.AdaptivePrior(8 / MAIN), "draws": 10_000, "random_seed": seed}
    idata = ll.average(table, max_order=1, method="jump", **keywords)
    far = abs(idata.posterior.beta.sel(coefficient="A").values) > 30
    assert abs(far.mean() - exact[x[:, 0] > 30].sum() / exact.sum()) < 4 * mcse(far)
    assert effective_size(far) > 400  # without the walk down the tail it is about 200
