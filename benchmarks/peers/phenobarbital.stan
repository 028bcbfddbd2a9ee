// One compartment with repeated boluses, its amount carried from record to record. Effects on CL and V.
functions {
  #include effects.stanfunctions
}
data {
  int centred, subjects, records, levels;
  array[records] int subject, is_first;
  vector[records] elapsed, amount;
  array[levels] int record;
  vector[levels] y;
  vector[subjects] weight, low;
}
transformed data {
  vector[records] back = -elapsed;
  array[levels] int owner = subject[record];
}
parameters {
  vector[2] log_typical;
  vector<lower=0>[2] sd;
  real slope;
  real<lower=0> sigma;
  matrix[subjects, 2] raw;
}
model {
  vector[subjects] CL = subject_values_lp(raw[:, 1], log_typical[1], sd[1], centred) .* weight;
  // The centred form centres V on its covariate too.
  vector[subjects] shift = slope * low;
  vector[subjects] V = subject_values_lp(raw[:, 2] - centred * shift, log_typical[2], sd[2], centred)
                       .* exp(shift) .* weight;
  vector[subjects] ke = CL ./ V;
  vector[records] kept = exp(ke[subject] .* back);
  vector[records] body;
  for (r in 1:records) {
    if (is_first[r]) {
      body[r] = amount[r];
    } else {
      body[r] = fma(body[r - 1], kept[r], amount[r]);
    }
  }
  vector[levels] f = body[record] ./ V[owner];

  log_typical ~ normal(log([0.005, 1]'), 0.5);
  sd ~ normal(0, 0.5);
  slope ~ normal(0, 0.5);
  sigma ~ normal(0, 0.5);
  y ~ normal(f, sigma * f);
}
