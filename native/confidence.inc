// The scores of one model's own confidence. jaxreject/_core/plain_scores.py is the definition.

INLINE Floats first_class_at(const Tile& tile, const Floats* logits, Floats top) {
  Floats earliest = splat(kInf);
  for (int64_t i = tile.steps() - 1; i >= 0; --i)
    earliest = logits[i] == top ? tile.classes_at(i) : earliest;
  return -tile.largest(-earliest);
}

// A softmax held as its top class and the rest, so that 1 - max probability keeps its digits.
struct Softmax {
  const Tile& tile;
  const Floats* logits;
  Floats top;
  Floats tail, squares, surprise;  // sums over the rest of e^gap, e^(2 gap) and -gap e^gap

  // The gap between the top class and the next.
  INLINE Floats second() const {
    Floats below = splat(-kInf);
    auto tops = sum_steps<1>(tile, [&](int64_t i, Floats* sum) LAMBDA {
      below = logits[i] < top ? max(logits[i], below) : below;
      sum[0] += logits[i] == top ? splat(1) : Floats{};
    });
    return tops.of[0] > 1 ? Floats{} : tile.largest(below) - top;
  }
};

// Each row's score(softmax), or NaN for a row that is no distribution.
template <typename Score>
INLINE void each_softmax(const Call& call, int64_t first, int64_t stop, Scratch& scratch,
                         Score score) {
  each_tile<1>(call.classes, first, stop, scratch, [&](Tile tile, Floats* const* arrays) LAMBDA {
    Floats *logits = arrays[0], top = read_logits(tile, call.inputs[0], logits);
    Lookahead next(tile, call.inputs[0]);
    auto sums = sum_steps<4>(tile, [&](int64_t i, Floats* sum) LAMBDA {
      next.fetch(i);
      Floats gap = max(splat(-88), logits[i] - top), rest = gap == 0 ? Floats{} : exp(gap);
      sum[0] += gap == 0 ? splat(1) : Floats{};
      sum[1] += rest, sum[2] += rest * rest, sum[3] -= rest * gap;
    });
    auto [tops, tail, squares, surprise] = sums.of;
    Softmax parts{tile, logits, top, tail + (tops - 1), squares + (tops - 1), surprise};
    Floats found = score(parts);
    write_column(tile, is_finite(tail) ? found : splat(kNaN), call.outputs[0]);
  });
}

void least_confidence(const Call& call, int64_t first, int64_t stop, Scratch& scratch) {
  each_softmax(call, first, stop, scratch,
               [&](const Softmax& x) LAMBDA { return x.tail / (1 + x.tail); });
}

void entropy(const Call& call, int64_t first, int64_t stop, Scratch& scratch) {
  each_softmax(call, first, stop, scratch,
               [&](const Softmax& x) LAMBDA { return log1p(x.tail) + x.surprise / (1 + x.tail); });
}

void energy(const Call& call, int64_t first, int64_t stop, Scratch& scratch) {
  each_softmax(call, first, stop, scratch,
               [&](const Softmax& x) LAMBDA { return -x.top - log1p(x.tail); });
}

void gini(const Call& call, int64_t first, int64_t stop, Scratch& scratch) {
  each_softmax(call, first, stop, scratch, [&](const Softmax& x) LAMBDA {
    return (2 * x.tail + (x.tail * x.tail - x.squares)) / ((1 + x.tail) * (1 + x.tail));
  });
}

void margin(const Call& call, int64_t first, int64_t stop, Scratch& scratch) {
  each_softmax(call, first, stop, scratch,
               [&](const Softmax& x) LAMBDA { return (x.tail + exp(x.second())) / (1 + x.tail); });
}

void logit_margin(const Call& call, int64_t first, int64_t stop, Scratch& scratch) {
  each_softmax(call, first, stop, scratch, [&](const Softmax& x) LAMBDA { return x.second(); });
}

// The tail, the top logit and its class out. jaxreject/_core/peaks.py is the definition.
void peak(const Call& call, int64_t first, int64_t stop, Scratch& scratch) {
  each_softmax(call, first, stop, scratch, [&](const Softmax& x) LAMBDA {
    write_column(x.tile, x.top, call.outputs[1]);
    write_column(x.tile, first_class_at(x.tile, x.logits, x.top), call.outputs[2]);
    return x.tail;
  });
}

void error_log_odds(const Call& call, int64_t first, int64_t stop, Scratch& scratch) {
  each_softmax(call, first, stop, scratch, [&](const Softmax& x) LAMBDA {
    // The tail may underflow, so it is summed again from the second class down.
    Floats second = x.second();
    auto rest = sum_steps<1>(x.tile, [&](int64_t i, Floats* sum) LAMBDA {
      Floats gap = x.logits[i] - x.top;
      sum[0] += gap < 0 ? exp(min(gap - second, Floats{})) : Floats{};
    });
    return second == -kInf ? second : second + log(second == 0 ? x.tail : rest.of[0]);
  });
}

// The logits and the power p in.
void max_logit_pnorm(const Call& call, int64_t first, int64_t stop, Scratch& scratch) {
  each_tile<1>(call.classes, first, stop, scratch, [&](Tile tile, Floats* const* arrays) LAMBDA {
    Floats *logits = arrays[0], top = read_logits(tile, call.inputs[0], logits);
    Floats p = read_column(tile, call.inputs[1]), widest = {}, zero = {};
    auto sums = sum_steps<2>(tile, [&](int64_t i, Floats* sum) LAMBDA {
      Floats depth = top - logits[i];
      Mask present = depth != kInf;
      widest = present ? max(depth, widest) : widest;
      sum[0] += present ? splat(1) : zero, sum[1] += present ? depth : zero;
    });
    // Dividing by the largest centred logit keeps a high power from overflowing.
    Floats count = sums.of[0], peak = sums.of[1] / count;
    Floats scale = max(tile.largest(widest) - peak, peak);
    auto powers = sum_steps<1>(tile, [&](int64_t i, Floats* sum) LAMBDA {
      Floats size = abs(peak - (top - logits[i])) / scale;
      sum[0] += ((size > 0) & (size < kInf)) ? exp(p * log(min(size, splat(1)))) : zero;
    });
    Floats score = peak > 0 ? -peak / scale * exp(-log(powers.of[0]) / p) : zero;
    score = count == 1 ? splat(-1) : score;
    write_column(tile, (is_finite(top) & (peak + p >= 0)) ? score : splat(kNaN), call.outputs[0]);
  });
}
