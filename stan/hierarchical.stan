// Each condition has its own a and c, normal on the logit scale around a0 and c0.
functions {
  #include igm.stanfunctions
  #include centring.stanfunctions
}
data {
  int<lower=2> J;                    // conditions
  array[J] int<lower=1> n;           // people in each
  array[J, 4] int<lower=0> counts;   // selections of p, not-p, q, not-q
  real<lower=0, upper=1> epsilon;
  vector[2] link;                    // the published model has [-2.37, 9.06]
  real<lower=0> sigma_scale;         // of the half-normal prior on both spreads
  int<lower=0, upper=1> detail;      // 1: also write a, b, c, counts_rep and log_lik
}
transformed data {
  igm_check_counts(counts, n);
  matrix[J, 4] real_counts = to_matrix(counts);
  vector[J] real_n = to_vector(n);
  array[J + 2, 5] real guess = centring_fit(real_counts, real_n, epsilon, link, sigma_scale);
  vector[J] h_a = to_vector(guess[1 : J, 1]);
  vector[J] h_c = to_vector(guess[1 : J, 2]);
  vector[J] w_aa = to_vector(guess[1 : J, 3]);
  vector[J] w_ac = to_vector(guess[1 : J, 4]);
  vector[J] w_cc = to_vector(guess[1 : J, 5]);
}
parameters {
  // Coordinates in which the posterior is close to a standard normal.
  real z_sigma_a;
  real z_sigma_c;
  real z_mu_a;
  real z_mu_c;
  vector[J] z_a;
  vector[J] z_c;
}
transformed parameters {
  real sigma_a = centring_sigma_jacobian(z_sigma_a, guess[J + 1]);
  real sigma_c = centring_sigma_jacobian(z_sigma_c, guess[J + 2]);
  real mu_a = centring_mu_jacobian(z_mu_a, sigma_a, J, guess[J + 1]);
  real mu_c = centring_mu_jacobian(z_mu_c, sigma_c, J, guess[J + 2]);
  vector[J] logit_a;
  vector[J] logit_c;
  {
    // The population times each approximate likelihood is a normal: draw a, then c given a.
    // This is an exact change of variables, however poor the approximation.
    real precision_a = inv_square(sigma_a);
    real precision_c = inv_square(sigma_c);
    // Without rep_vector these two lose the struct-of-arrays layout.
    vector[J] var_c = 1 ./ (w_cc + rep_vector(precision_c, J));
    vector[J] pull_c = h_c + rep_vector(precision_c * mu_c, J);
    vector[J] slope = w_ac .* var_c;
    vector[J] var_a = 1 ./ (w_aa - w_ac .* slope + precision_a);
    vector[J] sd_a = sqrt(var_a);
    vector[J] sd_c = sqrt(var_c);
    logit_a = var_a .* (h_a - slope .* pull_c + precision_a * mu_a) + sd_a .* z_a;
    logit_c = var_c .* pull_c - slope .* logit_a + sd_c .* z_c;
    jacobian += sum(log(sd_a .* sd_c));
  }
}
model {
  target += igm_prior_uniform(mu_a, mu_c);
  sigma_a ~ normal(0, sigma_scale);
  sigma_c ~ normal(0, sigma_scale);
  logit_a ~ normal(mu_a, sigma_a);
  logit_c ~ normal(mu_c, sigma_c);
  target += sum(igm_log_kernel(real_counts, real_n,
                               igm_log_odds(logit_a, logit_c, epsilon, link)));
}
generated quantities {
  real a0 = inv_logit(mu_a);
  real c0 = inv_logit(mu_c);
  real b0 = igm_b(a0, c0, epsilon);
  vector[detail * J] a;
  vector[detail * J] c;
  vector[detail * J] b;
  array[detail * J, 4] int counts_rep;
  vector[detail * J] log_lik;
  if (detail) {
    matrix[J, 4] log_odds = igm_log_odds(logit_a, logit_c, epsilon, link);
    a = inv_logit(logit_a);
    c = inv_logit(logit_c);
    b = igm_b(a, c, epsilon);
    counts_rep = igm_counts_rng(n, log_odds);
    log_lik = igm_log_lik(counts, n, log_odds);
  }
}
