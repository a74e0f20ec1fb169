// A model's log cells at given points. Run it with algorithm=fixed_param.
functions {
  #include igm.stanfunctions
  #include model.stanfunctions
}
data {
  int<lower=1> N, P;                 // points and parameters
  int<lower=0> M;
  vector[M] constants;
  matrix[N, P] theta;                // the parameters' logits
  int<lower=0, upper=1> gains;       // 1: the library's information gains in bits instead
}
transformed data {
  int C = cols(model_log_cells(theta[1 : 1], constants));
}
generated quantities {
  matrix[N, C] value = gains
    ? igm_bits(igm_logit_relative_gain(theta[ : , 1], theta[ : , 2], constants[1]),
               inv_logit(theta[ : , 2]), constants[1])
    : model_log_cells(theta, constants);
}
