"""`censor` lines and columns of flags, against SciPy's likelihoods."""

import re

import numpy as np
import pytest
from scipy import optimize, stats

import clinfit
from clinfit import ClinfitError
from clinfit.engine.density.prepared import prepare
from clinfit.engine.model.reading.binding import ModelOptions
from clinfit.tables import read_table
from clinfit.tables.options import Reading

SURVIVAL = "time ~ lognormal(mu, sigma)\nmu ~ 1\n"
LEVELS = "y ~ normal(mu, sigma)\nmu ~ 1\n"
DOSED = "DV ~ normal(pk(cl=CL, v=10), s)\nlog(CL) ~ 1\n"


def observed(model, columns, lloq=None):
    prepared = prepare(model, read_table(columns, Reading()), ModelOptions(lloq=lloq))
    return prepared.observations.by_response[0]


def estimates(model, columns):
    fit = clinfit.fit(model, columns, method="least-squares", seed=1)
    return dict(fit.summary()["parameter", "estimate"].rows())


def best(log_likelihood, start):
    return optimize.minimize(lambda p: -log_likelihood(*p), start, method="Nelder-Mead", options={"xatol": 1e-7}).x


@pytest.fixture(scope="module")
def trial():
    rng = np.random.default_rng(1)
    event, end = rng.lognormal(2, 0.8, 80), rng.uniform(3, 25, 80)
    return np.minimum(event, end).round(2), (event <= end).astype(int)


def test_both_sides_at_once():
    y = np.clip(np.random.default_rng(2).normal(5, 2, 60), 3.5, 7)
    inside = y[(y > 3.5) & (y < 7)]

    def log_likelihood(mu, sigma):
        law = stats.norm(mu, sigma)
        return law.logpdf(inside).sum() + (y == 3.5).sum() * law.logcdf(3.5) + (y == 7).sum() * law.logsf(7)

    found = estimates(LEVELS + "censor y below y <= 3.5\ncensor y above y == 7", {"y": y})
    mu, sigma = best(log_likelihood, [5, 2])
    assert (found["mu"], found["sigma"]) == (pytest.approx(mu, rel=1e-3), pytest.approx(sigma, rel=0.03))


def test_a_censored_count_includes_its_limit():
    y = np.clip(np.random.default_rng(3).poisson(3, 80), 1, 5)

    def log_likelihood(mean):
        law = stats.poisson(mean)
        return np.select([y == 1, y == 5], [law.logcdf(1), law.logsf(4)], law.logpmf(y)).sum()

    found = estimates("y ~ poisson(m)\nlog(m) ~ 1\ncensor y above y >= 5\ncensor y below y <= 1", {"y": y})
    assert found["m"] == pytest.approx(best(log_likelihood, [3])[0], rel=1e-3)


def test_each_response_of_a_joint_model_has_its_own_flags():
    table = {"a": [1.0, 2, 3, 4], "b": [5.0, 9, 7, 9], "CENS": [1, 0, 0, 0], "top": ["no", "yes", "no", "yes"]}
    model = 'a ~ normal(m, s)\nb ~ normal(2*m, s)\nm ~ 1\ncensor a below CENS == 1\ncensor b above top == "yes"'
    first, second = prepare(model, read_table(table, Reading()), ModelOptions()).observations.by_response
    assert (first.side.tolist(), second.side.tolist()) == ([1, 0, 0, 0], [0, -1, 0, -1])


@pytest.mark.parametrize("name", ["cens", "CENS", "censored", "CNSR", "is_censored", "os.cens", "status"])
@pytest.mark.parametrize("codes", [(0, 1), (1, 0), (1, 2), ("yes", "no"), (True, False), ("right", "none")])
def test_a_survival_flag_is_refused_with_a_line_that_is_right(trial, name, codes):
    time, seen = trial
    table = {"time": time, name: [codes[each] for each in seen]}
    with pytest.raises(ClinfitError, match="opposite ways") as refusal:
        observed(SURVIVAL, table)
    [line] = re.findall(rf"(censor time above .*?) +# if {codes[0]} means", str(refusal.value), re.IGNORECASE)
    assert observed(SURVIVAL + line, table).side.tolist() == (seen - 1).tolist()
    assert not observed(SURVIVAL + "censor time never", table).side.any()


@pytest.mark.parametrize(
    ("y", "flags", "is_clear"),
    [
        ([0.5, 0.5, 2, 3, 4, 5], [1, 1, 0, 0, 0, 0], True),
        ([0.5, 0.5, 1, 1, 0.7, 3, 4], [1, 1, 1, 1, 0, 0, 0], True),  # two assays
        ([0.5, 2, 3, 4, 9, 9], [1, 0, 0, 0, -1, -1], True),
        ([0.5, 0.5, 2, 3, 4, 5], [-1, -1, 0, 0, 0, 0], False),  # brms's sign
        ([1, 2, 3, 4, 9, 9], [0, 0, 0, 0, 1, 1], False),  # the end of follow-up
        ([1, 2, 3, 4, 9, 9], [1, 1, 1, 1, 0, 0], False),  # events
    ],
)
def test_cens_works_where_its_rows_hold_limits(y, flags, is_clear):
    if is_clear:
        assert observed(LEVELS, {"y": y, "CENS": flags}).side.tolist() == flags
    else:
        with pytest.raises(ClinfitError, match="censor y above CENS == "):
            observed(LEVELS, {"y": y, "CENS": flags})


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("censor y below 0.5", "such as `y <= 0.5`"),
        ("censor y below status", "true or false, but is 2"),
        ("censor y below y < 2.5", "Put the limit itself"),
        ("censor y above status > 0", "on every row"),
        ("censor y above status == 0", "on no row: the codes of `status` are 1, 2"),
        ("censor y above not status", "on no row"),
        ("censor y above gap == 0", "row 3.*is empty"),
        ("censor z above status == 1", "not the column of a response"),
        ("censor y above stats == 1", "Did you mean `status`"),
        ("censor y above y > mu", "depends on a parameter"),
        ("censor y left status == 1", "Write `censor y below CONDITION`"),
        ("censor y above status == 1\ncensor y below status == 1", "another line above"),
        ("censor y above status == 1\ncensor y never", "Keep one"),
    ],
)
def test_a_wrong_line(line, message):
    with pytest.raises(ClinfitError, match=message):
        observed(LEVELS + line, {"y": [1.0, 2, 3, 4], "status": [1, 2, 2, 1], "gap": [0, 1, None, 1]})


def test_levels_that_were_made_to_be_left_out():
    table = {"TIME": [0, 1, 4, 30], "AMT": [100, 0, 0, 0], "DV": [None, 9, 6, 0.0], "BLQ": [0, 0, 0, 1]}
    model = DOSED + "censor DV below BLQ == 1"
    with pytest.raises(ClinfitError, match="censored below 0"):
        observed(model, table)
    with pytest.raises(ClinfitError, match="leaves out every row"):
        observed(model, table | {"MDV": [1, 0, 0, 1]})
    assert observed(model, table, lloq=0.5).high[3] == 0.5


def test_a_flag_may_be_blank_where_it_flags_nothing():
    table = {"y": [1.0, 2, 3, 4], "remark": ["low", None, None, None]}
    assert observed(LEVELS + 'censor y below remark == "low"', table).side.tolist() == [1, 0, 0, 0]


def test_the_word_is_still_a_name():
    table = {"censor": [0, 1, 1, 0], "below": [1.0, 2, 3, 4]}
    assert observed("censor ~ bernoulli(p)\nlogit(p) ~ below", table).value.tolist() == [0, 1, 1, 0]


def test_a_limit_on_a_row_that_is_not_censored():
    table = {"y": [1.0, 2, 3, 4], "CENS": [1, 0, 0, 0], "LIMIT": [0, 0, 0, 0]}
    with pytest.raises(ClinfitError, match="lower=LIMIT"):
        observed(LEVELS, table)
    for model in ("y ~ normal(mu, sigma, lower=LIMIT)\nmu ~ 1", "y ~ lognormal(mu, sigma)\nmu ~ 1"):
        assert observed(model, table).low[0] == 0


@pytest.mark.parametrize("filler", [0, -99, -1, None])
@pytest.mark.parametrize("more", [{}, {"EVID": [1, 0, 1, 0, 0]}, {"EVID": [1, 0, 1, 0, 0], "MDV": [0] * 5}])
@pytest.mark.parametrize("model", [DOSED, "DV ~ A*exp(-TIME/10)\nA ~ 1"])
def test_a_placeholder_on_a_dose_is_no_level(filler, more, model):
    table = {"TIME": [0, 1, 12, 13, 20], "AMT": [100, 0, 100, 0, 0], "DV": [filler, 9, filler, 12, 6.0], **more}
    found = observed(model, table)
    assert found.measured[found.used].tolist() == [9, 12, 6]


def test_a_level_on_a_dose_is_used_or_mentioned():
    table = {"TIME": [0, 1, 12, 13, 24], "AMT": [100, 0, 100, 0, 100], "DV": [0, 9, 3, 12, 4.0]}
    assert observed(DOSED, table).used.tolist() == [False, True, True, True, True]
    prepared = prepare(DOSED, read_table(table | {"EVID": [1, 0, 1, 0, 1]}, Reading()), ModelOptions())
    assert any("2 values on the rows of doses" in note for note in prepared.model.notes)
    with pytest.raises(ClinfitError, match="every dose's row holds 1"):
        observed(DOSED, table | {"DV": [1, 9, 1, 12, 1.0]})


def test_a_censored_negative_binomials_shape_has_an_error():
    y = np.minimum(stats.nbinom(3, 1 / 3).rvs(150, random_state=1), 9)

    def log_likelihood(mean, shape):
        law = stats.nbinom(shape, shape / (shape + mean))
        return np.where(y == 9, law.logsf(8), law.logpmf(y)).sum()

    model = "y ~ neg_binomial(m, shape)\nlog(m) ~ 1\ncensor y above y >= 9"
    _, (shape, error) = clinfit.fit(model, {"y": y}, method="ml", seed=1).summary()["estimate", "se"].rows()
    assert shape == pytest.approx(best(log_likelihood, [6, 3])[1], rel=1e-3)
    means = [best(lambda mean, step=step: log_likelihood(mean, shape + step), [6])[0] for step in (-0.02, 0, 0.02)]
    profile = list(map(log_likelihood, means, shape + np.array([-0.02, 0, 0.02])))
    assert error == pytest.approx((-np.diff(profile, 2)[0] / 0.02**2) ** -0.5, rel=0.01)


LOW_LEVELS = {"TIME": [0, 1, 4, 20, 30], "AMT": [100, 0, 0, 0, 0], "DV": [None, 9, 6, 0.7, 0.0]}


def test_lloq_is_the_limit_of_flagged_rows_that_hold_less():
    assert observed(DOSED, LOW_LEVELS | {"CENS": [0, 0, 0, 1, 1]}, lloq=1).high[3:].tolist() == [1, 1]
    assert observed(DOSED, LOW_LEVELS | {"CENS": [0, 0, 0, 1, 1]}, lloq=0.5).high[3:].tolist() == [0.7, 0.5]


@pytest.mark.parametrize("name", ["BLQ", "CENS"])
def test_flagged_rows_that_mdv_leaves_out_need_no_limit_and_are_counted(name):
    table = read_table(LOW_LEVELS | {name: [0, 0, 0, 1, 1], "MDV": [1, 0, 0, 1, 1]})
    observations = prepare(DOSED, table, ModelOptions()).observations
    assert observations.used.tolist() == [False, True, True, False, False]
    assert observations.notes == [f"Left out 2 values flagged in `{name}`, by MDV. To censor them, set it to 0."]


@pytest.mark.parametrize(
    ("flags", "advice"),
    [([0, 0, 0, 1, 1], "'BLQ == 0'"), (["N", "N", "N", "Y", "Y"], 'BLQ == "N"'), ([0, None, 0, 1, 1], "MDV of 1")],
)
def test_the_advice_on_leaving_levels_out_keeps_the_others(flags, advice):
    with pytest.raises(ClinfitError, match=advice):
        observed(DOSED, LOW_LEVELS | {"BLQ": flags})


def test_a_subjects_survival_flag_does_not_censor_its_levels():
    records = {"ID": [1] * 5 + [2] * 5, "TIME": [0, 1, 2, 4, 8] * 2, "AMT": [100, 0, 0, 0, 0] * 2}
    records |= {"MDV": [1, 0, 0, 0, 0] * 2, "censored": [0] * 5 + [1] * 5}
    with pytest.raises(ClinfitError, match="censor DV never"):
        observed(DOSED, records | {"DV": [None, 9, 8, 6, 4] * 2})
    assert observed(DOSED, records | {"DV": [None, 9, 8, 6, 4, None, 1, 1, 1, 1]}).side.sum() == 4


def test_events_alone_are_not_below_a_limit():
    with pytest.raises(ClinfitError, match="opposite ways"):
        observed(SURVIVAL, {"time": [3.0, 5, 8, 9], "cens": 1})


def test_an_obsid_may_number_the_samples():
    assert observed(LEVELS, {"y": np.arange(20.0), "OBSID": np.arange(20)}).used.all()
    with pytest.raises(ClinfitError, match=r'would pool.*--rename "OBSID=unused"'):
        observed(LEVELS, {"y": np.arange(20.0), "OBSID": np.arange(20) % 2})
