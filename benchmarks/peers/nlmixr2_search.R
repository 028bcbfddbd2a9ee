# A stepwise search by FOCEI on one core, as nlmixr2's users script it, with the criterion of `clinfit build`.
# It chooses one or two compartments, then what varies by subject, then covariates. Arguments: the table, and the
# candidate covariates with commas. Each model starts from its parent's estimates.
suppressPackageStartupMessages(library(nlmixr2))
arguments <- commandArgs(TRUE)
rxode2::setRxThreads(1)
table <- read.csv(arguments[1])
covariates <- strsplit(arguments[2], ",")[[1]]
subjects <- table[!duplicated(table$ID), ]
for (name in covariates) table[[paste0("log_", name)]] <- log(table[[name]] / median(subjects[[name]]))

FIRST_VALUES <- c(CL = log(4), V = log(25), Q = log(15), VP = log(45), prop = 0.15)
FIRST_VARIANCE <- 0.09
SCREEN_P <- 0.05
COST_OF_A_COVARIATE <- qchisq(0.001, 1, lower.tail = FALSE)
solver <- rxode2::rxControl(rtol = 1e-5, atol = 1e-5, rtolSens = 1e-5, atolSens = 1e-5, cores = 1)
# Both sides take a Hessian, since a candidate must be identified.
control <- foceiControl(print = 0, rxControl = solver, outerOpt = "lbfgsb3c", covMethod = "r", calcTables = FALSE)

parameters_of <- function(design) c("CL", "V", "Q", "VP")[seq_len(2 * design$compartments)]

# ODEs, which nlmixr2 5 fits faster than linCmt(). A relation is named as in CL_WT.
model_of <- function(design, values, variances) {
  names <- parameters_of(design)
  line_of <- function(name) {
    own <- design$relations[startsWith(design$relations, paste0(name, "_"))]
    terms <- c(paste0("t_", name), sprintf("e_%s", intersect(name, design$varying)),
               sprintf("t_%s * log_%s", own, sub(".*_", "", own)))
    sprintf("%s <- exp(%s)", tolower(name), paste(terms, collapse = " + "))
  }
  start_of <- function(name, known, default) if (name %in% names(known)) known[[name]] else default
  fixed <- c(names, design$relations)
  flows <- if (design$compartments == 1) "d/dt(central) <- -cl / v * central" else c(
    "d/dt(central) <- -(cl + q) / v * central + q / vp * peripheral",
    "d/dt(peripheral) <- q / v * central - q / vp * peripheral"
  )
  eval(parse(text = c(
    "function() { ini({",
    sprintf("t_%s <- %.8g", fixed, sapply(fixed, start_of, values, 0.1)),
    sprintf("e_%s ~ %.8g", design$varying, sapply(design$varying, start_of, variances, FIRST_VARIANCE)),
    sprintf("t_prop <- %.8g", values[["prop"]]),
    "}); model({", sapply(names, line_of), flows, "conc <- central / v", "conc ~ prop(t_prop)", "}) }"
  )))
}

fits <- 0
fitted <- function(design, parent = NULL) {
  fits <<- fits + 1
  fit <- suppressMessages(nlmixr2(model_of(design, c(parent$values, FIRST_VALUES), parent$variances), table, "focei", control))
  objective <- fit$objDf$OBJF[1]
  penalty <- (length(parameters_of(design)) + 1) * log(sum(table$AMT == 0)) +
    length(design$varying) * log(nrow(subjects)) + length(design$relations) * COST_OF_A_COVARIATE
  list(
    design = design, criterion = objective + penalty, effects = fit$eta,
    values = setNames(fit$theta, sub("^t_", "", names(fit$theta))),
    variances = setNames(diag(fit$omega), sub("^e_", "", rownames(fit$omega)))
  )
}

# Move to the best of the neighbours for as long as it is better.
climbed <- function(present, neighbours_of) {
  repeat {
    found <- c(list(present), lapply(neighbours_of(present), fitted, present))
    best <- which.min(sapply(found, `[[`, "criterion"))
    if (best == 1) return(present)
    present <- found[[best]]
  }
}

changed <- function(present, ...) modifyList(present$design, list(...))

more_compartments <- function(present) if (present$design$compartments == 1) list(changed(present, compartments = 2))

more_effects <- function(present) {
  design <- present$design
  lapply(setdiff(parameters_of(design), design$varying), function(name) changed(present, varying = c(design$varying, name)))
}

# Only the relations that a regression of the subjects' effects favours are fitted.
more_relations <- function(present) {
  design <- present$design
  pairs <- expand.grid(parameter = design$varying, column = covariates, stringsAsFactors = FALSE)
  p <- mapply(function(parameter, column) {
    cor.test(present$effects[[paste0("e_", parameter)]], log(subjects[[column]]))$p.value
  }, pairs$parameter, pairs$column)
  likely <- setdiff(paste0(pairs$parameter, "_", pairs$column)[p < SCREEN_P], design$relations)
  lapply(likely, function(relation) changed(present, relations = c(design$relations, relation)))
}

# Another model, evaluated once, loads what nlmixr2 needs without compiling one that is timed.
warm_up <- model_of(list(compartments = 1, varying = "V", relations = character()), FIRST_VALUES, NULL)
invisible(nlmixr2(warm_up, table, "focei", foceiControl(print = 0, maxOuterIterations = 0)))

seconds <- system.time({
  best <- fitted(list(compartments = 1, varying = c("CL", "V"), relations = character()))
  for (neighbours_of in c(more_compartments, more_effects, more_relations)) best <- climbed(best, neighbours_of)
})
result <- list(
  seconds = sum(seconds[c("user.self", "sys.self", "user.child", "sys.child")]),
  fits = fits,
  compartments = best$design$compartments,
  varying = I(sort(best$design$varying)),
  covariates = I(sort(sub("_", "~", best$design$relations))),
  criterion = best$criterion
)
cat("\n", jsonlite::toJSON(result, auto_unbox = TRUE, digits = NA))
