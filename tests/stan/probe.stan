// Calls the library as an outside model would, for test_stan_library.py.
functions {
  #include igm.stanfunctions
}
data {
  int N;
  vector[N] a;
  vector[N] b;
  real epsilon;
  array[N] int n;
  array[N, 4] int counts;
}
parameters {
  vector[N] logit_a;
  vector[N] logit_c;
}
model {
  target += sum(igm_log_kernel(to_matrix(counts), to_vector(n),
                               igm_log_odds(logit_a, logit_c, epsilon, igm_default_link())));
}
generated quantities {
  matrix[N, 4] probabilities = igm_probabilities(a, b, epsilon);
  matrix[N, 4] gain = igm_gain(a, b, epsilon);
  vector[N] c = igm_c(a, b, epsilon);
  vector[N] b_again = igm_b(a, c, epsilon);
  real log_lik = igm_lpmf(counts | n, a, b, epsilon);
  array[N, 4] int drawn = igm_rng(n, a, b, epsilon);
  vector[4] one_probabilities = igm_probabilities(a[N], b[N], epsilon);
  vector[4] one_gain = igm_gain(a[N], b[N], epsilon);
  real one_b = igm_b(a[N], igm_c(a[N], b[N], epsilon), epsilon);
  real one_log_lik = igm_lpmf(counts[N] | n[N], a[N], b[N], epsilon);
  array[4] int one_drawn = igm_rng(n[N], a[N], b[N], epsilon);
  real uniform_prior = igm_prior_uniform(logit(a[N]), logit(c[N]));
  real beta_prior = igm_prior_beta(logit(a[N]), logit(c[N]), [2, 8]', [3, 5]');
  real jeffreys_prior = igm_prior_jeffreys(logit(a[N]), logit(c[N]), epsilon, igm_default_link());
}
