// The manual's target-mediated model after one bolus. An effect on V.
functions {
  #include effects.stanfunctions
  vector change(real t, vector state, real V, real kel, real R0, real kint) {
    real binding = 30 * state[1] / V * state[2] - 3 * state[3];
    return [-kel * state[1] - binding * V, 0.2 * (R0 - state[2]) - binding, binding - kint * state[3]]';
  }
}
data {
  int centred, subjects, levels;
  real tolerance;
  vector[subjects] dose;
  array[subjects, levels] real time, y;
}
parameters {
  vector[1] log_typical;
  vector<lower=0>[1] sd;
  real<lower=0> kel, R0, kint, sigma;
  matrix[subjects, 1] raw;
}
model {
  vector[subjects] V = subject_values_lp(raw[:, 1], log_typical[1], sd[1], centred);

  log_typical ~ normal(log(3), 0.5);
  kel ~ lognormal(log(0.1), 0.5);
  R0 ~ lognormal(log(2), 0.5);
  kint ~ lognormal(log(0.5), 0.5);
  sd ~ normal(0, 0.5);
  sigma ~ normal(0, 0.5);
  for (i in 1:subjects) {
    array[levels] vector[3] state = ode_bdf_tol(change, [dose[i], R0, 0]', 0, time[i], tolerance, tolerance, 10000,
                                                V[i], kel, R0, kint);
    y[i] ~ lognormal(log(to_vector(state[:, 1]) / V[i]), sigma);
  }
}
