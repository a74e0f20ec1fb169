// The exception rate epsilon as a parameter, shared by conditions that each have their own a and c.
// Card counts say almost nothing about it unless n is in the millions, and with many conditions
// the priors on a and c can push it toward 0.5. For real data, give it an informative prior.
functions {
  #include igm.stanfunctions
}
data {
  int<lower=1> J;
  array[J] int<lower=1> n;
  array[J, 4] int<lower=0> counts;
  real<lower=1> design_effect;
}
parameters {
  // Above 0.5 the rule would mostly fail, and mirror-image solutions appear.
  real<lower=0, upper=0.5> epsilon;
  vector<lower=0, upper=1>[J] a;
  vector<lower=0, upper=1>[J] c;
}
transformed parameters {
  vector[J] b = igm_b(a, c, epsilon);
}
model {
  a ~ beta(1, 2);  // with c uniform, this is uniform on the possible (a, b)
  target += igm_lpmf(counts | n, a, b, epsilon) / design_effect;
}
