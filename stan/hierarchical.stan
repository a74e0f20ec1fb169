// Each condition has its own a and c, normal on the logit scale around a0 and c0,
// or around a regression on moderators.
functions {
  #include igm.stanfunctions
  #include centring.stanfunctions
  #include spread.stanfunctions
}
data {
  int<lower=2> J;                    // conditions
  array[J] int<lower=1> n;           // trials in each
  array[J, 4] int<lower=0> counts;   // selections of p, not-p, q, not-q
  real<lower=1> design_effect;       // divides the log likelihood; 1 in the paper
  real<lower=0, upper=1> epsilon;
  vector[2] link;                    // the published model has [-2.37, 9.06]
  real<lower=0> sigma_scale;         // of the half-normal prior on both spreads
  int<lower=0> K_a;                  // moderators of logit a; with none, X_a and beta_sd_a may be left out
  matrix[J, K_a] X_a;
  vector<lower=0>[K_a] beta_sd_a;    // prior SDs of their coefficients
  int<lower=0> K_c;                  // the same for logit c
  matrix[J, K_c] X_c;
  vector<lower=0>[K_c] beta_sd_c;
  int<lower=0, upper=1> detail;      // 1: also write a, b, c, counts_rep and log_lik
}
transformed data {
  igm_check_counts(counts, n);
  matrix[J, 4] real_counts = to_matrix(counts) / design_effect;
  vector[J] real_n = to_vector(n) / design_effect;
  matrix[J, 1 + K_a] design_a = append_col(rep_vector(1, J), X_a);
  matrix[J, 1 + K_c] design_c = append_col(rep_vector(1, J), X_c);
  // The first coefficient has another prior, which 1.4 only approximates.
  vector[1 + K_a] prior_sd_a = append_row(1.4, beta_sd_a);
  vector[1 + K_c] prior_sd_c = append_row(1.4, beta_sd_c);
  tuple(array[J, 5] real, array[2, 4] real, matrix[K_a + 3, K_a + 1], matrix[K_c + 3, K_c + 1]) guess
    = centring_fit(real_counts, real_n, epsilon, link, sigma_scale,
                   design_a, prior_sd_a, design_c, prior_sd_c);
  vector[J] h_a = to_vector(guess.1[ : , 1]);
  vector[J] h_c = to_vector(guess.1[ : , 2]);
  vector[J] w_aa = to_vector(guess.1[ : , 3]);
  vector[J] w_ac = to_vector(guess.1[ : , 4]);
  vector[J] w_cc = to_vector(guess.1[ : , 5]);
  array[4] real spread_a = guess.2[1];
  array[4] real spread_c = guess.2[2];
  matrix[1 + K_a, 1 + K_a] root_a = guess.3[1 : K_a + 1]';
  matrix[1 + K_c, 1 + K_c] root_c = guess.4[1 : K_c + 1]';
  vector[1 + K_a] centre_a = guess.3[K_a + 2]';
  vector[1 + K_c] centre_c = guess.4[K_c + 2]';
}
parameters {
  // Coordinates in which the posterior is close to a standard normal.
  real z_sigma_a;
  real z_sigma_c;
  vector[1 + K_a] z_coefficients_a;
  vector[1 + K_c] z_coefficients_c;
  vector[J] z_a;
  vector[J] z_c;
}
transformed parameters {
  real sigma_a = centring_sigma_jacobian(z_sigma_a, spread_a);
  real sigma_c = centring_sigma_jacobian(z_sigma_c, spread_c);
  // logit a0 and then the moderators' coefficients; the same for c
  vector[1 + K_a] coefficients_a = centre_a
    + centring_widening_jacobian(sigma_a, spread_a, 1 + K_a) * (root_a * z_coefficients_a);
  vector[1 + K_c] coefficients_c = centre_c
    + centring_widening_jacobian(sigma_c, spread_c, 1 + K_c) * (root_c * z_coefficients_c);
  vector[J] logit_a;
  vector[J] logit_c;
  {
    // The population times each approximate likelihood is a normal: draw a, then c given a.
    // This is an exact change of variables, however poor the approximation.
    real precision_a = inv_square(sigma_a);
    real precision_c = inv_square(sigma_c);
    vector[J] pull_a = h_a + design_a * (precision_a * coefficients_a);
    vector[J] pull_c = h_c + design_c * (precision_c * coefficients_c);
    // Without rep_vector this loses the struct-of-arrays layout.
    vector[J] var_c = 1 ./ (w_cc + rep_vector(precision_c, J));
    vector[J] slope = w_ac .* var_c;
    vector[J] var_a = 1 ./ (w_aa - w_ac .* slope + precision_a);
    vector[J] sd_a = sqrt(var_a);
    vector[J] sd_c = sqrt(var_c);
    logit_a = var_a .* (pull_a - slope .* pull_c) + sd_a .* z_a;
    logit_c = var_c .* pull_c - slope .* logit_a + sd_c .* z_c;
    jacobian += sum(log(sd_a .* sd_c));
  }
}
model {
  target += igm_prior_uniform(coefficients_a[1], coefficients_c[1]);
  igm_population_lp(coefficients_a, beta_sd_a, sigma_a, sigma_scale);
  igm_population_lp(coefficients_c, beta_sd_c, sigma_c, sigma_scale);
  logit_a ~ normal(design_a * coefficients_a, sigma_a);
  logit_c ~ normal(design_c * coefficients_c, sigma_c);
  target += sum(igm_log_kernel(real_counts, real_n,
                               igm_log_odds(logit_a, logit_c, epsilon, link)));
}
generated quantities {
  real a0 = inv_logit(coefficients_a[1]);
  real c0 = inv_logit(coefficients_c[1]);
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
    log_lik = igm_log_lik(counts, n, log_odds) / design_effect;
  }
}
