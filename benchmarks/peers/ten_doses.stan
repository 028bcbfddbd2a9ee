// Two oral compartments on dosing records. Subjects have their own times but one order of doses and levels,
// so the three exponentials are carried from record to record for all subjects at once.
functions {
  #include effects.stanfunctions
}
data {
  int centred, subjects, records;
  array[records] int is_dose;
  array[records] vector[subjects] elapsed, amount, y;
}
transformed data {
  array[records] vector[subjects] back, log_y;
  for (r in 1:records) {
    back[r] = -elapsed[r];
    log_y[r] = log(y[r]);
  }
}
parameters {
  vector[5] log_typical;
  vector<lower=0>[5] sd;
  real<lower=0> sigma;
  matrix[subjects, 5] raw;
}
model {
  #include two_compartments.stanblock
  vector[subjects] fast = amount[1];
  vector[subjects] slow = amount[1];
  vector[subjects] depot = amount[1];
  for (r in 2:records) {
    fast = fast .* exp(a .* back[r]);
    slow = slow .* exp(b .* back[r]);
    depot = depot .* exp(ka .* back[r]);
    if (is_dose[r]) {
      fast = fast + amount[r];
      slow = slow + amount[r];
      depot = depot + amount[r];
    } else {
      log_y[r] ~ normal(log(A .* fast + B .* slow + C .* depot), sigma);
    }
  }
}
