// A loss's mean under the reference. jaxreject/_core/plain_scores.py is the definition.

// Takes two arrays of scratch.
template <typename Loss>
INLINE Floats mean_loss(const Tile& tile, const Input& reference, Floats* const* arrays,
                        Loss loss) {
  Floats *logits = arrays[0], *weights = arrays[1], top = read_logits(tile, reference, logits);
  Lookahead next(tile, reference);
  auto total = sum_steps<1>(tile, [&](int64_t i, Floats* sum) LAMBDA {
    next.fetch(i);
    sum[0] += weights[i] = exp(logits[i] - top);
  });
  Floats share = 1 / total.of[0];
  auto mean = sum_steps<1>(tile, [&](int64_t i, Floats* sum) LAMBDA {
    // An infinite loss counts even where its probability underflows.
    Floats x = loss(i), term = is_finite(x) ? weights[i] * share * x : x;
    sum[0] += logits[i] - top == -kInf ? Floats{} : term;
  });
  return is_finite(share) ? mean.of[0] : splat(kNaN);
}

// The reference and the loss table in.
void marginal(const Call& call, int64_t first, int64_t stop, Scratch& scratch) {
  each_tile<3>(call.classes, first, stop, scratch, [&](Tile tile, Floats* const* arrays) LAMBDA {
    Floats* table = arrays[2];
    read_table(tile, call.inputs[1], table);
    Floats mean =
        mean_loss(tile, call.inputs[0], arrays, [&](int64_t i) LAMBDA { return table[i]; });
    write_column(tile, mean, call.outputs[0]);
  });
}

// The reference and the model's logits in.
void expected_error(const Call& call, int64_t first, int64_t stop, Scratch& scratch) {
  each_tile<3>(call.classes, first, stop, scratch, [&](Tile tile, Floats* const* arrays) LAMBDA {
    Floats *logits = arrays[2], top = read_logits(tile, call.inputs[1], logits);
    auto missing = sum_steps<1>(tile, [&](int64_t i, Floats* sum) LAMBDA {
      sum[0] += logits[i] != logits[i] ? splat(1) : Floats{};
    });
    Floats predicted = first_class_at(tile, logits, top);
    Floats mean = mean_loss(tile, call.inputs[0], arrays, [&](int64_t i) LAMBDA {
      return tile.classes_at(i) == predicted ? Floats{} : splat(1);
    });
    write_column(tile, (is_finite(top) & (missing.of[0] == 0)) ? mean : splat(kNaN),
                 call.outputs[0]);
  });
}
