// The tilted mean of a loss table. jaxreject/_core/tilt.py is the definition.

struct Outcomes {
  const Floats *gaps, *weights, *loss;  // a class of probability zero has an infinite loss
  Floats share, log_sum;                // of the sum of the weights
  Floats least, mean;                   // of the loss
  Mask valid;
};

// Takes three arrays of scratch.
INLINE Outcomes read_outcomes(const Tile& tile, const Call& call, Floats* const* arrays) {
  Floats *gaps = arrays[0], *weights = arrays[1], *loss = arrays[2];
  Floats top = read_logits(tile, call.inputs[0], gaps), least = splat(kInf);
  read_table(tile, call.inputs[1], loss);
  Lookahead next(tile, call.inputs[0]);
  auto sums = sum_steps<3>(tile, [&](int64_t i, Floats* sum) LAMBDA {
    next.fetch(i);
    Floats gap = gaps[i] - top, weight = exp(gap);
    Mask absent = gap == -kInf;
    Floats x = absent ? splat(kInf) : loss[i];
    gaps[i] = gap, weights[i] = weight, loss[i] = x;
    least = min(x, least);
    sum[0] += weight;
    sum[1] += absent ? Floats{} : weight * x;
    sum[2] += abs(x);  // which is NaN only if a loss is
  });
  auto [total, weighted, sizes] = sums.of;
  Mask valid = is_finite(total) & (sizes == sizes);
  return {gaps, weights, loss, 1 / total, log(total), -tile.largest(-least), weighted / total,
          valid};
}

// By a log-sum-exp, which is off by lam times the rounding error.
INLINE Floats rough_mean(const Tile& tile, const Outcomes& of, Floats lam, Lookahead next,
                         Floats* logs) {
  Floats top = splat(-kInf);
  for (int64_t i = 0, steps = tile.steps(); i < steps; ++i) {
    logs[i] = of.gaps[i] - (of.loss[i] - of.least) / lam;
    top = max(logs[i], top);
  }
  top = tile.largest(top);
  auto sums = sum_steps<1>(tile, [&](int64_t i, Floats* sum) LAMBDA {
    next.fetch(i);
    sum[0] += exp(logs[i] - top);
  });
  Floats rough = of.least - lam * ((top - of.log_sum) + log(sums.of[0]));
  return max(of.least, rough > of.mean ? of.mean : rough);
}

// By a sum about the rough value, which loses nothing to a huge lam.
INLINE Floats refined_mean(const Tile& tile, const Outcomes& of, Floats lam, Floats rough) {
  auto sums = sum_steps<1>(tile, [&](int64_t i, Floats* sum) LAMBDA {
    Floats p = of.weights[i] * of.share, gap = rough - of.loss[i], x = gap / lam;
    Floats tilted = exp(min((of.gaps[i] - of.log_sum) + x, splat(88)));
    sum[0] += abs(x) < kNear ? p * gap * (1 + x * curvature(x)) : lam * (tilted - p);
  });
  Floats miss = sums.of[0], z = miss / lam;
  Floats shrink = abs(z) < 1e-4f ? 1 - z / 2 : log1p(z) / z;
  return abs(z) < 0.5f ? rough - miss * shrink : rough;
}

// The reference, the loss table and lam in.
void tilted_mean(const Call& call, int64_t first, int64_t stop, Scratch& scratch) {
  each_tile<4>(call.classes, first, stop, scratch, [&](Tile tile, Floats* const* arrays) LAMBDA {
    const Outcomes of = read_outcomes(tile, call, arrays);
    Floats lam = read_column(tile, call.inputs[2]);
    Floats rough = rough_mean(tile, of, lam, Lookahead(tile, call.inputs[1]), arrays[3]);
    Floats refined = refined_mean(tile, of, lam, rough);
    Floats mean = is_finite(of.least) ? refined : of.least;
    write_column(tile, (of.valid & (lam == lam)) ? mean : splat(kNaN), call.outputs[0]);
  });
}
