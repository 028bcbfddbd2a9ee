# Usage: networks.R DATA.csv default|fastest. Prints the CPU seconds of structural.em, and the edges that it finds.
suppressMessages(library(bnlearn))
arguments <- commandArgs(trailingOnly = TRUE)
data <- read.csv(arguments[1], na.strings = "", colClasses = "factor")

fastest <- function() structural.em(data, impute = "parents", fit = "bayes")
# The default imputation stops with an error on alarm unless the tables are smoothed.
default <- function() structural.em(data, fit = if (grepl("alarm", basename(arguments[1]))) "bayes" else "mle")

set.seed(1)
invisible(fastest())
learn <- if (arguments[2] == "fastest") fastest else default
seconds <- numeric(if (arguments[2] == "fastest") 3 else 1)
for (i in seq_along(seconds)) seconds[i] <- sum(system.time(network <- learn())[1:2])
cat("\n", jsonlite::toJSON(list(seconds = median(seconds), edges = arcs(network)), auto_unbox = TRUE, digits = NA))
