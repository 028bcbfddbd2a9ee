import numpy as np
import polars as pl
import pytest
from engine_shortcuts import THEOPHYLLINE, prepared_model
from hypothesis import given, settings
from hypothesis import strategies as st

from clinfit import ClinfitError
from clinfit.engine.inference.marginal import Marginal

TABLE = pl.read_csv(THEOPHYLLINE).with_columns(
    sex=pl.when(pl.col("Subject") % 2 == 0).then(pl.lit("F")).otherwise(pl.lit("M"))
)
CURVE = "conc ~ A*exp(-k*Time)\n"
PK = "pk(ka=ka, cl=CL, v=V, dose=Dose, time=Time)"


def parameters(model, table=TABLE):
    return prepared_model(model, table).model.parameters


def test_parameters_have_the_documented_names():
    model = (
        CURVE
        + "log(A) ~ 1 + log(Wt / 70) + sex + (1 + Time | p | subject)\nk ~ 1 + (1 | p | Subject) + (1 | sex/Subject)"
    )
    assert list(parameters(model)) == [
        *("A", "A[log(Wt/70)]", "A[sex=M]", "k", "sigma"),
        *("sd(A|subject)", "sd(A[Time]|subject)", "sd(k|subject)"),
        *("cor(A,A[Time]|subject)", "cor(A,k|subject)", "cor(A[Time],k|subject)", "sd(k|sex)", "sd(k|sex:Subject)"),
    ]


def test_the_most_specific_prior_wins_in_any_order():
    lines = [
        "prior sd(A[Time] | Subject) ~ exponential(1)",
        "prior sd(A) ~ exponential(2)",
        "prior A[sex] ~ normal(0, 3)",
    ]
    for order in (lines, lines[::-1]):
        found = parameters(CURVE + "A ~ 1 + sex + (1 + Time || Subject)\nk ~ 1\n" + "\n".join(order))
        assert [found[name].prior_text for name in ("sd(A[Time]|Subject)", "sd(A|Subject)", "A[sex=M]")] == [
            *("exponential(1)", "exponential(2)", "normal(0, 3)")
        ]


def test_a_declared_name_wins_over_a_column_and_common_words_are_free():
    assert list(
        parameters("conc ~ Dose*exp(-lambda*Time) + gamma*beta*d/rate\nDose + lambda + gamma + beta + d + rate ~ 1")
    ) == [*("Dose", "lambda", "gamma", "beta", "d", "rate", "sigma")]


def test_a_scale_is_a_column_only_under_its_exact_spelling():
    known = prepared_model("conc ~ normal(mu, Wt)\nmu ~ 1", TABLE).model
    assert list(known.parameters) == ["mu"]
    assert "table's column" in known.notes[0]
    assert "wt" in parameters("conc ~ normal(mu, wt)\nmu ~ 1")
    assert "sigma" in parameters("conc ~ mu\nmu ~ 1", TABLE.with_columns(sigma=1))


@pytest.mark.parametrize(
    ("model", "says"),
    [
        ("conc ~ mu\nmu ~ 1\nsigma ~ Time", "log(sigma) ~ Time"),
        (CURVE + "log(A) + k ~ 1\nprior A ~ normal(log(5), 0.5)", "lognormal(log(5), 0.5)"),
        (CURVE + "log(A) + k ~ 1\nprior log(A) ~ normal(1, 0.5)", "natural scale"),
        (f"conc ~ lognormal({PK}, s)\nlog(ka) + log(CL) + log(V) ~ 1", "lognormal(log(pk"),
        ("conc ~ mu\nmu ~ 1 + Wt^2", "I(Wt^2)"),
        ("conc ~ mu\nmu ~ 1 + 0.75*log(Wt/70)", "offset(0.75*log(Wt/70))"),
        ("conc ~ A*Doze\nA ~ 1", "Did you mean `Dose`"),
        ("conk ~ A\nA ~ 1", "Did you mean `conc`"),
        ("conc ~ normall(A, 1)\nA ~ 1", "Did you mean `normal`"),
        (CURVE + "A + k + extra ~ 1", "No response depends on `extra`"),
        (CURVE + "A + k ~ 1\nfix kk = 1", "Nothing uses `kk`"),
        (CURVE + "A + k ~ 1\nprior sd(A) ~ flat()", "`sd(A)` is not a parameter"),
        (CURVE + "A + k ~ 1\nA = 2", "declared twice"),
        (CURVE + "A = 2*k\nk = A", "circle"),
        (CURVE + "A + k ~ 1\nprior A ~ normal(Wt, 1)", "cannot depend on the table"),
        (CURVE + "A + k ~ 1\nprior A ~ normal(0, -1)", "cannot be -1"),
        (CURVE + "A + k ~ 1\nprior A ~ normal(0)", "normal(mean, sd)"),
        (CURVE + "A + k ~ 1\nprior sigma ~ uniform(-2, -1)", "allows no value"),
        (CURVE + "log(A) + k ~ 1\nstart A = -1", "must be above 0"),
        (CURVE + "A + k ~ 1 + (1 | p | Subject)\nfix cor(A,k|Subject) = 1", "No correlation matrix"),
        (CURVE + "A ~ 1 + k\nk ~ 1", "depends on a parameter"),
        ("conc ~ A*sex\nA ~ 1", "`M`"),
        ("conc ~ A + (1 | Subject)\nA ~ 1", "parameter's own line"),
        ("conc ~ poisson(A)\nlog(A) ~ 1", "whole number"),
        ("conc ~ lognormal(A, s)\nA ~ 1", "the value is 0"),
        (f"conc ~ proportional({PK}, s)\nlog(ka) + log(CL) + log(V) ~ 1", "curve is 0 here"),
        ("conc[Time > 1] ~ A\nconc[Time > 2] ~ A\nA ~ 1", "both claim"),
        ('conc ~ __import__("os")\nA ~ 1', "neither a distribution nor a function"),
        ("# nothing", "no response"),
    ],
)
def test_mistakes_are_refused_with_the_remedy(model, says):
    with pytest.raises(ClinfitError) as error:
        prepared_model(model, TABLE)
    assert says in str(error.value)


def test_a_missing_response_is_counted_and_a_missing_predictor_is_named():
    data = {"y": [1, None, 3, 4], "x": [1, None, 2, 3], "arm": ["b", "a", "b", "c"]}
    prepared = prepared_model("y ~ mu\nmu ~ 1 + x + arm", data)
    assert (prepared.observations.count, prepared.observations.left_out) == (3, 1)
    assert list(prepared.model.parameters) == ["mu", "mu[x]", "mu[arm=c]", "sigma"]
    with pytest.raises(ClinfitError, match="row 3, column `x`: the value is missing"):
        prepared_model("y ~ mu\nmu ~ 1 + x", data | {"x": [1, 2, None, 3]})


def test_default_priors_change_with_the_units_and_nothing_else():
    model = f"conc ~ combined({PK}, add, prop)\nlog(ka) + log(V) ~ 1 + (1 | Subject)\nCL ~ 1 + Wt"
    rescaled = TABLE.with_columns(pl.col("Time") * 60, pl.col("conc") * 1000, pl.col("Wt") * 1000)
    before, after = (
        {p.name: g.value or g.unit for p, g in prepared_model(model, table).guesses.items()}
        for table in (TABLE, rescaled)
    )
    factors = {"ka": 1 / 60, "V": 1e-3, "CL": 1e-3 / 60, "CL[Wt]": 1e-6 / 60, "add": 1000}
    assert after == pytest.approx({name: value * factors.get(name, 1) for name, value in before.items()}, rel=1e-5)


VALID = f"""conc[Time > 0] ~ combined({PK} + b*t2, add, 0.1, lower=0)
t2 = max(Time - 2, 0)^2
log(ka) + log(CL) ~ 1 + sex + (1 | p | Subject)
log(V) ~ 1 + rcs(Wt, 3) + offset(log(Wt))
lag(depot) = 0.1
prior b ~ normal(0, 1)
prior sd(ka) + sd(CL|Subject) ~ exponential(1)
prior cor(Subject) ~ lkj(2)
fix add = 0.5
start V = 0.01"""
WORDS = [
    *'~=+-*/^|:,()[]`"#\n',
    "0",
    "1e999",
    "-1",
    "t",
    "conc",
    "sex",
    "ka",
    "pk",
    "log",
    "factor",
    "d/dt",
    "prior ",
    "depot",
    "flat()",
]


@settings(max_examples=250, derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(st.integers(0, len(VALID)), st.integers(0, 12), st.sampled_from(["", *WORDS])), min_size=1, max_size=2
    )
)
def test_a_damaged_model_binds_or_is_refused(edits):
    text = VALID
    for position, length, inserted in edits:
        text = text[:position] + inserted + text[position + length :]
    try:
        prepared = prepared_model(text, TABLE)
    except ClinfitError as error:
        assert str(error)
    else:
        assert np.isfinite(prepared.guessed_values).all()


def test_a_long_chain_of_definitions_compiles_up_to_the_limit():
    def chain(length):
        steps = "\n".join(f"x{i + 1} = x{i}*1.001 + 0.001*Time" for i in range(length))
        return prepared_model(f"conc ~ x{length}\nx0 ~ 1\n{steps}", TABLE)

    assert Marginal(chain(124)).coordinates.size == 2
    with pytest.raises(ClinfitError, match="operations deep"):
        chain(2000)
