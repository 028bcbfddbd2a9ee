// Saturable elimination after one oral dose. Effects on ka, V and vmax.
// The depot is in closed form, which leaves the solver one state.
functions {
  #include effects.stanfunctions
  vector change(real t, vector central, real ka, real vmax, real half_amount, data real dose) {
    return [dose * ka * exp(-t * ka) - vmax * central[1] / (half_amount + central[1])]';
  }
}
data {
  int centred, subjects, levels;
  real tolerance;
  vector[subjects] dose;
  array[subjects, levels] real time, y;
}
parameters {
  vector[3] log_typical;
  vector<lower=0>[3] sd;
  real<lower=0> km, sigma;
  matrix[subjects, 3] raw;
}
model {
  vector[subjects] ka = subject_values_lp(raw[:, 1], log_typical[1], sd[1], centred);
  vector[subjects] V = subject_values_lp(raw[:, 2], log_typical[2], sd[2], centred);
  vector[subjects] vmax = subject_values_lp(raw[:, 3], log_typical[3], sd[3], centred);

  log_typical ~ normal(log([1, 40, 25]'), 0.5);
  sd ~ normal(0, 0.5);
  km ~ lognormal(log(4), 0.5);
  sigma ~ normal(0, 0.5);
  for (i in 1:subjects) {
    array[levels] vector[1] central = ode_rk45_tol(change, [0]', 0, time[i], tolerance, tolerance, 10000,
                                                   ka[i], vmax[i], km * V[i], dose[i]);
    vector[levels] f = to_vector(central[:, 1]) / V[i];
    y[i] ~ normal(f, sigma * f);
  }
}
