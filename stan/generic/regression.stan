// Any model and any formula: each logit is X * coefficients plus the effects of the row's groups.
functions {
  #include igm.stanfunctions
  #include family.stanfunctions
  #include spread.stanfunctions
  #include model.stanfunctions
}
data {
  #include data.stan
  int<lower=P> K;                    // coefficients; the first P are the centres' logits
  matrix[J, K] X;
  array[K] int<lower=1, upper=P> predicts;   // the parameter that each belongs to
  vector<lower=0>[K - P] beta_sd;            // prior SDs of those after the centres

  // A block is one column of a grouping term, for one parameter: an effect for each level.
  int<lower=0> S, B;                 // spreads and blocks
  real<lower=0> sigma_scale;         // of the half-normal prior on the spreads
  array[B] int<lower=1> levels;
  array[B] int<lower=1, upper=P> block_predicts;
  array[B] int<lower=1, upper=S> block_spread;
  array[B, J] int<lower=1> level;    // each row's
  array[B] vector[J] weight;         // 1 for an intercept, and the predictor for a slope

  int<lower=0, upper=!multinomial> free_link;
  vector[2 * free_link] fixed_link;          // the link in `constants`, on which the prior centres
  vector<lower=0>[2 * free_link] link_sd;    // prior SDs of the intercept and the log slope

  // Coordinates from a normal approximation, which change the speed and never the posterior.
  // They cover the coefficients, the link and the effects. With N = 0, leave the rest out.
  int<lower=0> N;
  array[N ? S : 0, 3] real log_spread;       // mean, SD and skewness
  matrix[N ? K + 2 * free_link : 0, S] drift, widening;
  vector[N] origin, prior_share;
  array[N ? free_link : 0] real bend;        // of the intercept against the log slope
  array[N ? 2 : 0] int<lower=0> entries;     // of two sparse matrices, in Stan's CSR form
  vector[N ? entries[1] : 0] root_w;
  array[N ? entries[1] : 0] int root_v;
  array[N ? N + 1 : 0] int root_u;
  vector[N ? entries[2] : 0] pull_w;
  array[N ? entries[2] : 0] int pull_v;
  array[N ? sum(levels) + B : 0] int pull_u; // starts again at 1 for each block
}
transformed data {
  int F = K + 2 * free_link;
  int D = F + sum(levels);
  matrix[K, P] belongs = rep_matrix(0, K, P);
  array[B + 1] int first = rep_array(F + 1, B + 1);
  array[B + 1] int first_entry = rep_array(1, B + 1);
  array[B] int is_slope;
  array[S, 3] real spread_map = N ? log_spread : rep_array({0.0, 1.0, 0.0}, S);
  vector[S] typical = exp(to_vector(spread_map[ : , 1]));
  for (k in 1 : K) {
    belongs[k, predicts[k]] = 1;
  }
  for (b in 1 : B) {
    first[b + 1] = first[b] + levels[b];
    first_entry[b + 1] = N ? first_entry[b] + pull_u[first[b + 1] - F + b - 1] - 1 : 1;
    is_slope[b] = max(abs(weight[b] - 1)) > 0;
  }
}
parameters {
  array[S] real z_sigma;
  vector[D] z;
}
transformed parameters {
  array[S] real sigma;
  vector[K] coefficients;
  vector[2 * free_link] link;        // its intercept and slope
  vector[D - F] effects;             // block after block
  {
    vector[D] x = z;
    real sharper = 1;
    for (s in 1 : S) {
      sigma[s] = centring_sigma_jacobian(z_sigma[s], spread_map[s]);
    }
    if (N) {
      x = csr_matrix_times_vector(D, D, root_w, root_v, root_u, z);
      if (S) {
        // Wider spreads leave the coefficients less certain, and move them.
        vector[S] ratio = to_vector(sigma) ./ typical;
        vector[F] variance = 1 + widening * (square(ratio) - 1);
        x[1 : F] = sqrt(variance) .* head(x, F) + drift * (ratio - 1);
        jacobian += 0.5 * sum(log(variance));
      }
      if (free_link) {
        // A steeper link makes every row's likelihood sharper.
        sharper = exp(1.5 * x[F]);
      }
      x[1 : F] = head(x, F) + head(origin, F);
    }
    for (b in 1 : B) {
      int L = levels[b];
      real ratio = sigma[block_spread[b]] / typical[block_spread[b]];
      if (N) {
        // Given all that came before, a block is near a normal, of whose precision the prior has
        // `prior_share` at the typical spread. At this spread, its mean and variance grow alike.
        int stored = first_entry[b + 1] - first_entry[b];
        vector[L] pull = segment(origin, first[b], L) + csr_matrix_times_vector(
          L, D, segment(pull_w, first_entry[b], stored), segment(pull_v, first_entry[b], stored),
          segment(pull_u, first[b] - F + b - 1, L + 1), x);
        vector[L] share = segment(prior_share, first[b], L);
        vector[L] precision = 1 + share .* rep_vector(inv_square(ratio) - 1, L);
        pull = pull ./ precision;
        if (free_link) {
          precision = precision + (1 - share) .* rep_vector(sharper - 1, L);
        }
        x[first[b] : first[b + 1] - 1] = pull + segment(x, first[b], L) ./ sqrt(precision);
        jacobian += -0.5 * sum(log(precision));
      } else {
        x[first[b] : first[b + 1] - 1] = ratio * segment(x, first[b], L);
        jacobian += L * log(ratio);
      }
    }
    coefficients = head(x, K);
    effects = tail(x, D - F);
    if (free_link) {
      link[1] = fixed_link[1] + x[K + 1];
      if (N) {
        // The data hold the intercept on a line in the slope, which is a curve in its log.
        link[1] += bend[1] * (expm1(x[F] - origin[F]) - (x[F] - origin[F]));
      }
      link[2] = fixed_link[2] * exp(x[K + 2]);
      jacobian += x[K + 2];
    }
  }
}
model {
  matrix[J, P] theta = X * diag_pre_multiply(coefficients, belongs);
  for (p in 1 : P) {
    target += igm_log_beta(sum(segment(coefficients, p, 1)), shapes[p]');
  }
  tail(coefficients, K - P) ~ normal(0, beta_sd);
  sigma ~ normal(0, sigma_scale);
  for (b in 1 : B) {
    vector[levels[b]] own = segment(effects, first[b] - F, levels[b]);
    vector[J] by_row = own[level[b]];
    own ~ normal(0, sigma[block_spread[b]]);
    if (is_slope[b]) {
      by_row = weight[b] .* by_row;
    }
    theta[ : , block_predicts[b]] = col(theta, block_predicts[b]) + by_row;
  }
  matrix[J, C] log_cells = model_log_cells(theta, constants);
  if (free_link) {
    link[1] ~ normal(fixed_link[1], link_sd[1]);
    link[2] ~ lognormal(log(fixed_link[2]), link_sd[2]);
    log_cells = link[1] + link[2] / fixed_link[2] * (log_cells - fixed_link[1]);
  }
  target += family_log_kernel(multinomial, counts, n, log_cells);
}
generated quantities {
  vector[P] centre = inv_logit(head(coefficients, P));
}
