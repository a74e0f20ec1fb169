// Evaluates the model at given points. Run it with algorithm=fixed_param.
functions {
  #include igm.stanfunctions
}
data {
  int<lower=1> N;
  vector[N] logit_a;
  vector[N] logit_c;
  real<lower=0, upper=1> epsilon;
  vector[2] link;
  int<lower=0, upper=1> gains;       // 1: information gains in bits; 0: log odds of selection
}
generated quantities {
  matrix[N, 4] value = igm_logit_relative_gain(logit_a, logit_c, epsilon);
  if (gains) {
    value = igm_bits(value, inv_logit(logit_c), epsilon);
  } else {
    value = igm_link(value, link);
  }
}
