// The peer "plain Stan": the textbook formula, non-centred, in a loop over conditions.
functions {
  real entropy(real p) {
    return -p * log(p) - (1 - p) * log1m(p);
  }
  real divergence(real x, real y) {
    return entropy((x + y) / 2) - (entropy(x) + entropy(y)) / 2;
  }
}
data {
  int J;
  array[J] int n;
  array[J, 4] int counts;
  int K;
  matrix[J, K] X;
  vector[K] beta_sd;
}
parameters {
  real<lower=0, upper=1> a0;
  real<lower=0, upper=1> c0;
  real<lower=0> sigma_a;
  real<lower=0> sigma_c;
  vector[K] beta_a;
  vector[K] beta_c;
  vector[J] z_a;
  vector[J] z_c;
}
model {
  a0 ~ beta(1, 2);
  sigma_a ~ std_normal();
  sigma_c ~ std_normal();
  z_a ~ std_normal();
  z_c ~ std_normal();
  beta_a ~ normal(0, beta_sd);
  beta_c ~ normal(0, beta_sd);
  vector[J] mean_a = K ? logit(a0) + X * beta_a : rep_vector(logit(a0), J);
  vector[J] mean_c = K ? logit(c0) + X * beta_c : rep_vector(logit(c0), J);
  for (j in 1 : J) {
    real a = inv_logit(mean_a[j] + sigma_a * z_a[j]);
    real c = inv_logit(mean_c[j] + sigma_c * z_c[j]);
    real b = 0.9 * a + c * (1 - a);
    vector[4] gain;
    gain[1] = divergence(0.9, b);
    gain[2] = divergence(c, b);
    gain[3] = divergence(0.9 * a / b, a);
    gain[4] = divergence(0.1 * a / (1 - b), a);
    counts[j] ~ binomial_logit(n[j], -2.37 + 9.06 * gain / sum(gain));
  }
}
generated quantities {
  real b0 = 0.9 * a0 + c0 * (1 - a0);
}
