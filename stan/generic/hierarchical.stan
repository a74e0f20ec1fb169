// Any model, with each condition's logits normal around a regression on moderators.
functions {
  #include igm.stanfunctions
  #include family.stanfunctions
  #include model.stanfunctions
}
data {
  #include data.stan
  real<lower=0> sigma_scale;         // of the half-normal prior on the spreads
  int<lower=0> K;                    // moderator columns
  matrix[J, K] X;
  vector<lower=0>[K] beta_sd;        // prior SDs of their coefficients
  matrix<lower=0, upper=1>[P, 1 + K] used;  // 0 where a column does not predict a parameter
}
transformed data {
  matrix[J, 1 + K] design = append_col(rep_vector(1, J), X);
}
parameters {
  matrix[P, 1 + K] coefficients;     // the centre's logit, then the moderators' coefficients
  vector<lower=0>[P] sigma;
  matrix[J, P] z;
}
transformed parameters {
  matrix[J, P] theta = design * (used .* coefficients)' + diag_post_multiply(z, sigma);
}
model {
  for (p in 1 : P) {
    target += igm_log_beta(coefficients[p, 1], shapes[p]');
    igm_population_lp(coefficients[p]', beta_sd, sigma[p], sigma_scale);
  }
  to_vector(z) ~ std_normal();
  target += family_log_kernel(multinomial, counts, n, model_log_cells(theta, constants));
}
