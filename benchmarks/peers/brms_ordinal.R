# Fits an ordinal mixed model to brms's own inhaler data, with its defaults, on every core.
suppressPackageStartupMessages(library(brms))

fit <- brm(
  rating ~ treat + period + carry + (1 | subject),
  data = inhaler, family = cumulative(), backend = "cmdstanr", cores = parallel::detectCores(), seed = 1, refresh = 0
)
print(fit)

draws <- as.data.frame(fit)[c("b_treat", "b_period", "b_carry", sprintf("b_Intercept[%d]", 1:3), "sd_subject__Intercept")]
names(draws) <- c("eta[treat]", "eta[period]", "eta[carry]", sprintf("cut[%d]", 1:3), "sd(eta|subject)")
result <- list(medians = lapply(draws, median), table = as.list(inhaler))
cat("\n", jsonlite::toJSON(result, auto_unbox = TRUE, digits = NA))
