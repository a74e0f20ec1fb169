  int<lower=1> J, P, C;              // conditions, parameters and cells
  int<lower=0> M;
  vector[M] constants;
  int<lower=0, upper=1> multinomial; // 0: a count for each of the four cards
  matrix<lower=0>[J, C] counts;      // counts and n are already divided by any design effect
  vector<lower=0>[J] n;
  matrix<lower=0>[P, 2] shapes;      // of each parameter's Beta prior
