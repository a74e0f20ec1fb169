// Any model, with one set of parameters for all conditions.
functions {
  #include igm.stanfunctions
  #include family.stanfunctions
  #include model.stanfunctions
}
data {
  #include data.stan
  // 1: Jeffreys' prior in place of the shapes, for two parameters and card counts
  int<lower=0, upper=(P == 2 && !multinomial)> jeffreys;
}
parameters {
  row_vector[P] theta;               // logits
}
model {
  if (jeffreys) {
    target += igm_log_root_information(model_log_cells(igm_stencil(theta[1], theta[2]), constants));
  } else {
    for (p in 1 : P) {
      target += igm_log_beta(theta[p], shapes[p]');
    }
  }
  target += family_log_kernel(multinomial, counts, n,
                              model_log_cells(rep_matrix(theta, J), constants));
}
