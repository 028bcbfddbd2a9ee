# rms::validate on a table whose first column is the outcome, after the time for cox. Arguments: DATA.csv plain|backward|cox RESAMPLES
suppressMessages(library(rms))
arguments <- commandArgs(trailingOnly = TRUE)
patients <- read.csv(arguments[1])
model <- if (arguments[2] == "cox") {
  cph(reformulate(names(patients)[-(1:2)], "survival::Surv(days, death)"), data = patients, x = TRUE, y = TRUE)
} else {
  lrm(reformulate(names(patients)[-1], names(patients)[1]), data = patients, x = TRUE, y = TRUE)
}
set.seed(1)
invisible(validate(model, B = 2))
backward <- arguments[2] == "backward"
taken <- system.time(found <- validate(model, B = as.integer(arguments[3]), bw = backward, type = "individual"))
result <- list(
  cpu = taken[["user.self"]] + taken[["sys.self"]],
  c = (1 + found["Dxy", "index.corrected"]) / 2,
  version = as.character(packageVersion("rms"))
)
cat("\n", jsonlite::toJSON(result, auto_unbox = TRUE, digits = NA))
