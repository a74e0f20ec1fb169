// Conditions nested in experiments: both levels vary logit a and logit c.
functions {
  #include igm.stanfunctions
}
data {
  int<lower=1> J;
  array[J] int<lower=1> n;
  array[J, 4] int<lower=0> counts;
  real<lower=1> design_effect;
  real<lower=0, upper=1> epsilon;
  int<lower=1> G;                        // experiments
  array[J] int<lower=1, upper=G> group;  // each condition's experiment
}
transformed data {
  igm_check_counts(counts, n);
}
parameters {
  real logit_a0;
  real logit_c0;
  real<lower=0> tau_a;                   // spreads between experiments
  real<lower=0> tau_c;
  real<lower=0> sigma_a;                 // spreads between conditions of one experiment
  real<lower=0> sigma_c;
  vector[G] experiment_a;
  vector[G] experiment_c;
  vector[J] z_a;
  vector[J] z_c;
}
model {
  target += igm_prior_uniform(logit_a0, logit_c0);
  [tau_a, tau_c, sigma_a, sigma_c] ~ std_normal();
  experiment_a ~ std_normal();
  experiment_c ~ std_normal();
  z_a ~ std_normal();
  z_c ~ std_normal();
  vector[J] logit_a = logit_a0 + tau_a * experiment_a[group] + sigma_a * z_a;
  vector[J] logit_c = logit_c0 + tau_c * experiment_c[group] + sigma_c * z_c;
  target += sum(igm_log_kernel(to_matrix(counts), to_vector(n),
                               igm_log_odds(logit_a, logit_c, epsilon, igm_default_link())))
            / design_effect;
}
generated quantities {
  real a0 = inv_logit(logit_a0);
  real b0 = igm_b(a0, inv_logit(logit_c0), epsilon);
}
