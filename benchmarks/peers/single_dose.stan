// Two compartments after one oral dose of 100. Effects on ka, CL, V, Q and VP.
functions {
  #include effects.stanfunctions
}
data {
  int centred, subjects, levels;
  array[levels] int subject;
  vector[levels] time, y;
}
transformed data {
  vector[levels] back = -time;
  vector[levels] log_y = log(y / 100);
}
parameters {
  vector[5] log_typical;
  vector<lower=0>[5] sd;
  real<lower=0> sigma;
  matrix[subjects, 5] raw;
}
model {
  #include two_compartments.stanblock
  log_y ~ normal(log(A[subject] .* exp(a[subject] .* back) + B[subject] .* exp(b[subject] .* back)
                     + C[subject] .* exp(ka[subject] .* back)), sigma);
}
