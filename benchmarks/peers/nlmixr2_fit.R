# Fits a model by FOCEI on one core, started near the answer.
# Arguments: the model's name, the table, the ODE tolerance and the outer optimiser.
suppressPackageStartupMessages(library(nlmixr2))
arguments <- commandArgs(TRUE)
rxode2::setRxThreads(1)

# The linear models are ODEs because nlmixr2 5 fits them faster so than with linCmt() or a written-out curve.
phenobarbital <- function() {
  ini({
    log_CL <- log(0.0047); log_V <- 0.01; slope <- 0.1
    eta_CL ~ 0.03; eta_V ~ 0.03
    sigma <- 0.12
  })
  model({
    cl <- exp(log_CL + eta_CL) * WT
    v <- exp(log_V + eta_V + slope * low) * WT
    d/dt(central) <- -cl / v * central
    conc <- central / v
    conc ~ prop(sigma)
  })
}

single_dose <- function() {
  ini({
    log_ka <- log(1.5); log_CL <- log(5); log_V <- log(30); log_Q <- log(8); log_VP <- log(70)
    eta_ka ~ 0.1; eta_CL ~ 0.1; eta_V ~ 0.1; eta_Q ~ 0.1; eta_VP ~ 0.1
    sigma <- 0.2
  })
  model({
    ka <- exp(log_ka + eta_ka)
    cl <- exp(log_CL + eta_CL)
    v <- exp(log_V + eta_V)
    q <- exp(log_Q + eta_Q)
    vp <- exp(log_VP + eta_VP)
    d/dt(depot) <- -ka * depot
    d/dt(central) <- ka * depot - (cl + q) / v * central + q / vp * peripheral
    d/dt(peripheral) <- q / v * central - q / vp * peripheral
    log_conc <- log(central / v)
    log_conc ~ add(sigma)
  })
}

saturable <- function() {
  ini({
    log_ka <- 0; log_V <- log(40); log_vmax <- log(25); log_km <- log(4)
    eta_ka ~ 0.1; eta_V ~ 0.05; eta_vmax ~ 0.05
    sigma <- 0.15
  })
  model({
    ka <- exp(log_ka + eta_ka)
    v <- exp(log_V + eta_V)
    vmax <- exp(log_vmax + eta_vmax)
    km <- exp(log_km)
    d/dt(depot) <- -ka * depot
    d/dt(central) <- ka * depot - vmax * central / (km * v + central)
    conc <- central / v
    conc ~ prop(sigma)
  })
}

# Another model, evaluated once, loads what nlmixr2 needs without compiling the one that is timed.
warm_up <- function() {
  ini({
    log_CL <- log(0.005); log_V <- 0
    eta_V ~ 0.1
    sigma <- 3
  })
  model({
    cl <- exp(log_CL)
    v <- exp(log_V + eta_V)
    linCmt() ~ add(sigma)
  })
}
invisible(nlmixr2(warm_up, nlmixr2data::pheno_sd, "focei", foceiControl(print = 0, maxOuterIterations = 0)))

table <- read.csv(arguments[2])
tolerance <- as.numeric(arguments[3])
solver <- rxode2::rxControl(rtol = tolerance, atol = tolerance, rtolSens = tolerance, atolSens = tolerance, cores = 1)
control <- foceiControl(print = 0, rxControl = solver, outerOpt = arguments[4])

# `fit$time` gives one figure for both optimisation and covariance, so the routine that does the two is timed here.
cpu <- function() sum(proc.time()[c("user.self", "sys.self")])
searching <- 0
trace("foceiFitCpp_", quote(searching <<- searching - cpu()), exit = quote(searching <<- searching + cpu()),
      where = asNamespace("nlmixr2est"), print = FALSE)
seconds <- system.time(fit <- nlmixr2(get(arguments[1]), table, "focei", control))

result <- list(
  whole = sum(seconds[c("user.self", "sys.self", "user.child", "sys.child")]),
  search = searching,
  objective = fit$objDf$OBJF[1],
  estimates = as.list(fit$theta)
)
cat("\n", jsonlite::toJSON(result, auto_unbox = TRUE, digits = NA))
