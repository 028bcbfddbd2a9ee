# The joint model of bilirubin and death in the Mayo Clinic's PBC trial. Usage: rstanarm_joint.R DATA.csv [ITERATIONS]
# Writes the trial's table, and with ITERATIONS prints the CPU seconds of one chain, its draws' least ESS, and the link.
arguments <- commandArgs(trailingOnly = TRUE)
visits <- with(survival::pbcseq, data.frame(
  id, year = day / 365.25, bili, female = as.integer(sex == "f"), followed = futime / 365.25, died = as.integer(status == 2)
))
write.csv(visits, arguments[1], row.names = FALSE)
if (length(arguments) < 2) quit()

suppressMessages(library(rstanarm))
visits$log_bili <- log(visits$bili)
fit <- stan_jm(
  log_bili ~ year + (year | id), visits, survival::Surv(followed, died) ~ female, visits[visits$year == 0, ],
  time_var = "year", basehaz = "weibull", chains = 1, iter = as.integer(arguments[2]), seed = 1, refresh = 0
)
seconds <- proc.time()
draws <- as.matrix(fit)
draws <- draws[, !startsWith(colnames(draws), "b[")]
cat(sprintf(
  '{"cpu": %f, "ess": %f, "link": %f, "sampling_share": %f}\n', seconds[["user.self"]] + seconds[["sys.self"]],
  min(apply(draws, 2, posterior::ess_bulk)), median(draws[, "Assoc|Long1|etavalue"]),
  rstan::get_elapsed_time(fit$stanfit)[, "sample"] / sum(rstan::get_elapsed_time(fit$stanfit))
))
