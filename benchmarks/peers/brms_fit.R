# Fits the README's theophylline model with brms and its defaults, on every core. Argument: the table.
suppressPackageStartupMessages(library(brms))

fit <- brm(
  bf(conc ~ Dose * ka * InV / (ka - ke) * (exp(-ke * Time) - exp(-ka * Time)), InV ~ 1 | Subject, ka + ke ~ 1, nl = TRUE),
  data = read.csv(commandArgs(TRUE)[1]),
  prior = prior(gamma(1, 5), nlpar = InV, lb = 0) + prior(gamma(3, 5), nlpar = ka, lb = 0) +
    prior(gamma(2, 5), nlpar = ke, lb = 0),
  init = function() list(b_InV = array(2), b_ka = array(1.5), b_ke = array(0.08)),
  backend = "cmdstanr", cores = parallel::detectCores(), seed = 1, refresh = 0
)
print(fit)

draws <- as.data.frame(fit)[c("b_ka_Intercept", "b_ke_Intercept", "sigma")]
names(draws) <- c("ka", "ke", "sigma")
cat("\n", jsonlite::toJSON(lapply(draws, median), auto_unbox = TRUE, digits = NA))
