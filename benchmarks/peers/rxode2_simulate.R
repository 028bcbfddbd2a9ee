# Simulates saturable elimination on one core, from one event table that all subjects share, with each solver.
# Arguments: the subjects' parameters (CSV) and the design (JSON).
suppressPackageStartupMessages(library(rxode2))
subjects <- read.csv(commandArgs(TRUE)[1])
design <- jsonlite::fromJSON(commandArgs(TRUE)[2])
setRxThreads(1)

model <- rxode2({
  conc <- central / V
  d/dt(depot) <- -ka * depot
  d/dt(central) <- ka * depot - vmax * conc / (km + conc)
})
events <- rbind(data.frame(time = design$dose_times, amt = design$dose, evid = 1),
                data.frame(time = design$times, amt = NA, evid = 0))
events <- events[order(events$time), ]
subjects$km <- design$km

measure <- function(method) {
  solve <- function() {
    rxSolve(model, subjects, events, method = method, rtol = design$tolerance, atol = design$tolerance,
            cores = 1, addDosing = FALSE, returnType = "data.frame")
  }
  checked <- head(solve()$conc, design$checked * length(design$times))
  list(method = method, cpu = median(replicate(3, sum(system.time(solve())[1:2]))), checked = checked)
}
cat("\n", jsonlite::toJSON(lapply(c("liblsoda", "dop853"), measure), auto_unbox = TRUE, digits = NA))
