// KL and Bhattacharyya, and their gradient. jaxreject/_core/kernel.py is the definition.
//
// With d = log q - log p and phi(x) = e^x - 1 - x, both are sums of non-negative terms:
//
//     KL(p || q) = sum p phi(d)          1 - sum p^(1-s) q^s = sum p [s phi(d) - phi(s d)]

struct Distribution {
  const Floats* logits;
  const Floats* weights;       // exp(logits - top)
  Floats top, share, log_sum;  // share is 1 / sum(weights)

  INLINE Floats prob(int64_t i) const { return weights[i] * share; }
  INLINE Floats log_prob(int64_t i) const { return (logits[i] - top) - log_sum; }
};

struct Pair {
  Distribution p, q;
  Difference shift;  // from the logits' difference to d
  Floats offset;     // q's log_sum less p's, to its own precision
  Mask valid;

  INLINE Pair swapped() const { return {q, p, {-shift.rounded, -shift.error}, -offset, valid}; }

  // d, with the rounding of both subtractions put back. It is not finite at a zero of either.
  INLINE Floats log_ratio(int64_t i) const {
    Difference gap = two_difference(q.logits[i], p.logits[i]);
    return (gap.rounded - shift.rounded) + (gap.error - shift.error);
  }

  // log(p^skew q^s) on the common support.
  INLINE Floats log_mixture(int64_t i, Floats skew, Floats s) const {
    Mask common = min(p.logits[i], q.logits[i]) > -kInf;
    return common ? skew * p.log_prob(i) + s * q.log_prob(i) : splat(-kInf);
  }
};

// Takes four arrays of scratch.
INLINE Pair read_pair(const Tile& tile, const Input& p, const Input& q, Floats* const* arrays) {
  Floats *logits_p = arrays[0], *logits_q = arrays[1];
  Floats *weights_p = arrays[2], *weights_q = arrays[3];
  Floats top_p = read_logits(tile, p, logits_p), top_q = read_logits(tile, q, logits_q);
  Lookahead next(tile, p);
  auto sums = sum_steps<3>(tile, [&](int64_t i, Floats* sum) LAMBDA {
    next.fetch(i);
    Floats a = exp(logits_p[i] - top_p), b = exp(logits_q[i] - top_q);
    weights_p[i] = a, weights_q[i] = b;
    sum[0] += a, sum[1] += b, sum[2] += b - a;
  });
  auto [sum_p, sum_q, change] = sums.of;
  Floats share_p = 1 / sum_p, share_q = 1 / sum_q;
  // An error e in the offset adds e^2 / 2 to KL, so it is taken from the summed differences.
  Floats offset = log_ratio(sum_q * share_p, change * share_p), log_sum_p = log(sum_p);
  Difference shift = two_difference(top_q, top_p);
  return {{logits_p, weights_p, top_p, share_p, log_sum_p},
          {logits_q, weights_q, top_q, share_q, log_sum_p + offset},
          {shift.rounded, shift.error + offset},
          offset,
          is_finite(sum_p + sum_q)};
}

struct Totals {
  Floats kl, coefficient, deficit;  // the deficit is 1 less the coefficient
};

// The deficit keeps its digits for s up to 1/2.
INLINE Totals sum_terms(const Tile& tile, const Pair pair, Floats s, Lookahead next) {
  auto sums = sum_steps<3>(tile, [&](int64_t i, Floats* sum) LAMBDA {
    next.fetch(i);
    Floats p = pair.p.prob(i), q = pair.q.prob(i), d = pair.log_ratio(i);
    Mask common = is_finite(d);
    Floats kl = abs(d) < kNear ? p * d * d * curvature(d) : q - p - p * d;
    sum[0] += common ? kl : pair.p.logits[i] == -kInf ? q : splat(kInf);

    // One series gives phi(s d) where that is small, and otherwise the mixture's exponential.
    Floats x = s * d;
    Mask near = abs(x) < 1.0f / 3;
    Floats log_mixture = common ? min(pair.p.log_prob(i) + x, splat(88)) : splat(-kInf);
    auto [scale, rest] = reduce(near ? x : log_mixture);
    Floats base = near ? p : scale, phi = rest * rest * reduced_curvature(rest);
    Floats mixture = base + base * (rest + phi);
    sum[1] += mixture;
    sum[2] += near ? s * kl - p * phi : s * (q - p) - (mixture - p);
  });
  return {sums.of[0], sums.of[1], sums.of[2]};
}

// The logarithm of a coefficient that is too small or too large for a float.
INLINE Floats log_coefficient(const Tile& tile, const Pair& pair, Floats skew, Floats s) {
  Floats top = splat(-kInf);
  for (int64_t i = 0; i < tile.steps(); ++i) top = max(pair.log_mixture(i, skew, s), top);
  top = tile.largest(top);
  auto sums = sum_steps<1>(tile, [&](int64_t i, Floats* sum) LAMBDA {
    sum[0] += exp(min(pair.log_mixture(i, skew, s) - top, Floats{}));
  });
  return is_finite(top) ? top + log(sums.of[0]) : top;
}

struct Divergences {
  Floats kl, distance;
};

// By the textbook's sums, with no series. Their error is some 1e-7 (1 + |offset|) at any size.
INLINE Divergences measure_far_apart(const Tile& tile, const Pair pair, Floats skew, Floats s,
                                     Lookahead next) {
  auto sums = sum_steps<2>(tile, [&](int64_t i, Floats* sum) LAMBDA {
    next.fetch(i);
    Floats a = pair.p.logits[i] - pair.p.top, b = pair.q.logits[i] - pair.q.top;
    Mask absent = a == -kInf;
    sum[0] += absent ? Floats{} : pair.p.weights[i] * (a - b);
    sum[1] += exp(skew * a + s * b);
  });
  return {sums.of[0] * pair.p.share + pair.offset,
          s * pair.offset - log(sums.of[1] * pair.p.share)};
}

// Whether that error is below 1e-5 of both, and nothing has underflowed. KL is the larger.
INLINE bool are_far_apart(const Divergences& found, Floats offset) {
  Floats least = 0.04f * (1 + abs(offset));
  return any((found.distance > least) & (found.distance < 50) & is_finite(found.kl));
}

INLINE Divergences measure(const Tile& tile, const Pair& pair, Floats skew, Floats s,
                           Lookahead next) {
  // A wide tile is one row, which can skip the series without a change to any other's bits.
  if (tile.is_wide() && any(min(skew, s) > 0.05f)) {
    Divergences found = measure_far_apart(tile, pair, skew, s, next);
    if (are_far_apart(found, pair.offset)) return found;
  }
  auto [kl, coefficient, deficit] = sum_terms(tile, pair, s, next);
  // Expanding about the distribution with the larger exponent keeps the two phi terms apart.
  if (Mask swap = s > skew; any(swap)) {
    Totals reverse = sum_terms(tile, pair.swapped(), skew, next);
    coefficient = swap ? reverse.coefficient : coefficient;
    deficit = swap ? reverse.deficit : deficit;
  }
  Floats distance = 0 - log_ratio(coefficient, -deficit);
  if (Mask extreme = (coefficient < 1e-25f) | (coefficient > 1e25f); any(extreme))
    distance = extreme ? -log_coefficient(tile, pair, skew, s) : distance;
  distance = min(s, skew) >= 0 ? abs(distance) : distance;
  // A negative power of a zero of q is infinite.
  distance = ((s < 0) & (kl == kInf)) ? splat(-kInf) : distance;
  return {pair.valid ? kl : splat(kNaN),
          (pair.valid & is_finite(s + skew)) ? distance : splat(kNaN)};
}

// p, q, skew and s in; KL and Bhattacharyya out.
void divergences(const Call& call, int64_t first, int64_t stop, Scratch& scratch) {
  const std::vector<Input>& in = call.inputs;
  each_tile<4>(call.classes, first, stop, scratch, [&](Tile tile, Floats* const* arrays) LAMBDA {
    Pair pair = read_pair(tile, in[0], in[1], arrays);
    Floats skew = read_column(tile, in[2]), s = read_column(tile, in[3]);
    auto [kl, distance] = measure(tile, pair, skew, s, Lookahead(tile, in[1]));
    write_column(tile, kl, call.outputs[0]);
    write_column(tile, distance, call.outputs[1]);
  });
}

// Those inputs and the results' cotangents in; those of p and of q out, where they are wanted.
void divergences_backward(const Call& call, int64_t first, int64_t stop, Scratch& scratch) {
  const std::vector<Input>& in = call.inputs;
  each_tile<4>(call.classes, first, stop, scratch, [&](Tile tile, Floats* const* arrays) LAMBDA {
    const Pair pair = read_pair(tile, in[0], in[1], arrays);
    Floats skew = read_column(tile, in[2]), s = read_column(tile, in[3]);
    Floats by_kl = read_column(tile, in[4]), by_distance = read_column(tile, in[5]);
    auto [kl, distance] = measure(tile, pair, skew, s, Lookahead(tile, in[1]));
    // A result that is NaN or infinite has a zero derivative.
    Mask has_kl = is_finite(kl), has_distance = is_finite(distance);
    Floats *to_p = arrays[2], *to_q = arrays[3], zero = {};
    for (int64_t i = 0, steps = tile.steps(); i < steps; ++i) {
      Floats p = pair.p.prob(i), q = pair.q.prob(i), d = pair.log_ratio(i);
      Floats g = exp(min(pair.log_mixture(i, skew, s) + distance, splat(1)));
      Floats kl_by_p = is_finite(d) ? -p * (d + kl) : zero, kl_by_q = growth(p, q, d);
      Floats distance_by_p = -skew * growth(p, g, s * d + distance);
      Floats distance_by_q = s * growth(g, q, skew * d - distance);
      to_p[i] =
          by_kl * (has_kl ? kl_by_p : zero) + by_distance * (has_distance ? distance_by_p : zero);
      to_q[i] =
          by_kl * (has_kl ? kl_by_q : zero) + by_distance * (has_distance ? distance_by_q : zero);
    }
    if (call.outputs[0]) write_table(tile, to_p, arrays[0], call.outputs[0]);
    if (call.outputs[1]) write_table(tile, to_q, arrays[0], call.outputs[1]);
  });
}
