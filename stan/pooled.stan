// One (a, b) for all conditions.
functions {
  #include igm.stanfunctions
}
data {
  int<lower=1> J;                    // conditions
  array[J] int<lower=1> n;           // trials in each
  array[J, 4] int<lower=0> counts;   // selections of p, not-p, q, not-q
  real<lower=1> design_effect;       // divides the log likelihood; 1 in the paper
  real<lower=0, upper=1> epsilon;
  vector[2] link;                    // the published model has [-2.37, 9.06]
  int<lower=0, upper=1> jeffreys;    // 1: Jeffreys' prior, and the shapes are unused
  vector<lower=0>[2] shape_a;        // Beta priors; [1, 2] with [1, 1] is uniform on (a, b)
  vector<lower=0>[2] shape_c;
  int<lower=0, upper=1> detail;      // 1: also write counts_rep and log_lik
}
transformed data {
  igm_check_counts(counts, n);
  matrix[1, 4] total_counts;
  vector[1] total_n = [sum(n) / design_effect]';
  for (card in 1 : 4) {
    total_counts[1, card] = sum(counts[ : , card]) / design_effect;
  }
}
parameters {
  real logit_a;
  real logit_c;
}
model {
  if (jeffreys) {
    target += igm_prior_jeffreys(logit_a, logit_c, epsilon, link);
  } else {
    target += igm_prior_beta(logit_a, logit_c, shape_a, shape_c);
  }
  target += sum(igm_log_kernel(total_counts, total_n,
    igm_log_odds(rep_vector(logit_a, 1), rep_vector(logit_c, 1), epsilon, link)));
}
generated quantities {
  real a = inv_logit(logit_a);
  real c = inv_logit(logit_c);
  real b = igm_b(a, c, epsilon);
  array[detail * J, 4] int counts_rep;
  vector[detail * J] log_lik;
  if (detail) {
    matrix[J, 4] log_odds = igm_log_odds(rep_vector(logit_a, J), rep_vector(logit_c, J),
                                         epsilon, link);
    counts_rep = igm_counts_rng(n, log_odds);
    log_lik = igm_log_lik(counts, n, log_odds) / design_effect;
  }
}
