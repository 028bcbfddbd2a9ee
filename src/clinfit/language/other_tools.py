"""What to write here in place of the functions and families of brms, lme4, glm, survival, mgcv and Stan."""

_SPLINE = "For a smooth curve, write the term `rcs(x, 4)`."
_ORDINAL = "For ordered categories, write `y ~ ordinal(eta)`, and then `eta ~ x`."
_LOGISTIC = "Write `y ~ bernoulli(p)`, and then `logit(p) ~ x`."
_TRIALS = "Write `events ~ binomial(n, p)`, and then `logit(p) ~ x`; `n` may be `events + failures`."
_HAZARD = "Write `Surv(time, event) ~ hazard(h0)` or `~ weibull(shape, scale)`; for Cox's model, use `risk fit`."
_OWN = "It is not built in, but `y ~ log_density(...)` takes any likelihood."

_WITH_ZEROS = {
    "poisson": "poisson(mu)",
    "negbinomial": "neg_binomial(mu, shape)",
    "binomial": "binomial(n, p)",
    "beta": "beta(mu*phi, (1 - mu)*phi)",
    "gamma": "gamma(shape, shape/mu)",
    "lognormal": "lognormal(mu, sigma)",
}

_ADVICE = {
    "s t2 te ti bs ns pspline lo gp": _SPLINE,
    "poly pol": "Write the terms `x + I(x^2)`, or `rcs(x, 4)` for a smooth curve.",
    "as.factor ordered C mo relevel": 'Write the term `factor(x)`, or `factor(x, ref="level")`.',
    "scale": "No predictor needs scaling. To change a slope's unit, write the term `I((x - 50)/10)`.",
    "interaction": "Write the term `a:b`.",
    "cumulative polr clm clmm ordered_logistic ordered_probit lrm orm": _ORDINAL,
    "sratio cratio acat categorical multinomial": f"{_ORDINAL} `y ~ log_density(...)` takes any other likelihood.",
    "bernoulli_logit logistic_regression": _LOGISTIC,
    "cbind trials binomial_logit": _TRIALS,
    "coxph cox cph survreg flexsurvreg": _HAZARD,
    "strata": "Write the term `factor(x)`.",
    "frailty cluster gr": "Write a group effect, `(1 | g)`.",
    "weights": "To count each row `w` times, add the line `weight(y) = w`.",
    "cens": "Add a `censor` line, such as `censor y above c == 1` or `censor y below c == -1`.",
    "trunc": "Give the distribution `lower=` or `upper=`, as in `normal(mu, sigma, lower=0)`.",
    "se": "Write `y ~ normal(mu, se)` with the column of standard errors.",
    "mi": "Write the term `x`, and add a line such as `missing x ~ normal(m, s)`.",
    "ar arma": "Write `y ~ normal(mu + rho*previous(y - mu), sigma)`.",
    "subset": "Write `y[CONDITION] ~ ...`.",
    "mvbind": "Give each response a line of its own, as in `y1 ~ normal(m1, s1)`.",
    "gaussian dnorm norm": "Write `normal(mean, sd)`.",
    "student dt": "Write `student_t(df, mean, scale)`.",
    "negbinomial negbin nbinom1 nbinom2 neg_binomial_2 negative.binomial": "Write `neg_binomial(mean, shape)`.",
    "geometric": "Write `neg_binomial(mean, 1)`.",
    "poisson_log": "Write `y ~ poisson(mu)`, and then `log(mu) ~ x`.",
    "Gamma": "Write `gamma(shape, shape/mu)`.",
    "Beta beta_family": "Write `beta(mu*phi, (1 - mu)*phi)`.",
    "zeroinfl": "Write `zero_inflated(zi, poisson(mu))`.",
    "custom_family skew_normal exgaussian von_mises beta_binomial inverse.gaussian tweedie ll": _OWN,
    "ln": "Write `log`.",
    "plogis expit invlogit ilogit": "Write `inv_logit`.",
    "qlogis": "Write `logit`.",
    "pnorm phi probitInv": "Write `Phi`.",
    "qnorm inv_Phi": "Write `probit`.",
    "gammln gammaln lfactorial": "Write `lgamma`; the log of n! is `lgamma(n + 1)`.",
    "pmin": "Write `min`.",
    "pmax": "Write `max`.",
    "pow": "Write `x^y`.",
}
_BY_NAME = {name: advice for names, advice in _ADVICE.items() for name in names.split()} | {
    f"{kind}_{name}": f"Write `{kind}({chance}, {spelling})`, and then `logit({chance}) ~ 1`."
    for kind, chance in (("zero_inflated", "zi"), ("hurdle", "hu"))
    for name, spelling in _WITH_ZEROS.items()
}


def spelling_here(function: str) -> str:
    """Sentences to follow an error, after a space; nothing for a name that is not known from another tool."""
    return f" {_BY_NAME[function]}" if function in _BY_NAME else ""
