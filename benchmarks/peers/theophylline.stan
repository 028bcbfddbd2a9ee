// One compartment after one oral dose. Effects on ka, CL and V.
functions {
  #include effects.stanfunctions
}
data {
  int centred, subjects, levels;
  array[levels] int subject;
  vector[levels] dose, time, y;
}
parameters {
  vector[3] log_typical;
  vector<lower=0>[3] sd;
  real<lower=0> sigma;
  matrix[subjects, 3] raw;
}
model {
  vector[subjects] ka = subject_values_lp(raw[:, 1], log_typical[1], sd[1], centred);
  vector[subjects] CL = subject_values_lp(raw[:, 2], log_typical[2], sd[2], centred);
  vector[subjects] V = subject_values_lp(raw[:, 3], log_typical[3], sd[3], centred);
  vector[subjects] ke = CL ./ V;
  vector[subjects] height = ka ./ (V .* (ka - ke));

  log_typical ~ normal(log([1.5, 0.04, 0.5]'), 0.5);
  sd ~ normal(0, 0.5);
  sigma ~ normal(0, 1);
  y ~ normal(dose .* height[subject] .* (exp(ke[subject] .* -time) - exp(ka[subject] .* -time)), sigma);
}
