// The sums behind one step of a root finder.

// The logits and a temperature in; the gaps' mean and variance under the softened softmax out.
// jaxreject/_core/softening.py is the definition.
void softened_moments(const Call& call, int64_t first, int64_t stop, Scratch& scratch) {
  each_tile<1>(call.classes, first, stop, scratch, [&](Tile tile, Floats* const* arrays) LAMBDA {
    Floats *logits = arrays[0], top = read_logits(tile, call.inputs[0], logits);
    Floats coldness = 1 / read_column(tile, call.inputs[1]);
    Lookahead next(tile, call.inputs[0]);
    auto sums = sum_steps<3>(tile, [&](int64_t i, Floats* sum) LAMBDA {
      next.fetch(i);
      Floats gap = max(splat(-1e30f), logits[i] - top), weight = exp(gap * coldness);
      sum[0] += weight, sum[1] += weight * gap, sum[2] += weight * gap * gap;
    });
    auto [total, gaps, squares] = sums.of;
    Floats mean = gaps / total;
    write_column(tile, mean, call.outputs[0]);
    write_column(tile, squares / total - mean * mean, call.outputs[1]);
  });
}

// Two tables of logits, each one's top and log-sum, log m and the price in; the five `_Sums` out.
// jaxreject/speculative/_clip.py is the definition.
void clipped_sums(const Call& call, int64_t first, int64_t stop, Scratch& scratch) {
  const std::vector<Input>& in = call.inputs;
  each_tile<2>(call.classes, first, stop, scratch, [&](Tile tile, Floats* const* arrays) LAMBDA {
    Floats *logits_p = arrays[0], *logits_q = arrays[1], zero = {};
    read_logits(tile, in[0], logits_p), read_logits(tile, in[1], logits_q);
    Floats top_p = read_column(tile, in[2]), log_sum_p = read_column(tile, in[3]);
    Floats top_q = read_column(tile, in[4]), log_sum_q = read_column(tile, in[5]);
    Floats log_m = read_column(tile, in[6]), m = exp(log_m), total = m + read_column(tile, in[7]);
    Floats log_total = total < kInf ? log(total) : total, share = m / total;

    Floats least = splat(kInf), most = splat(-kInf);
    Lookahead next_p(tile, in[0]), next_q(tile, in[1]);
    auto sums = sum_steps<3>(tile, [&](int64_t i, Floats* sum) LAMBDA {
      next_p.fetch(i), next_q.fetch(i);
      Floats log_p = (logits_p[i] - top_p) - log_sum_p, log_q = (logits_q[i] - top_q) - log_sum_q;
      Floats low = log_p - log_total, high = log_p - log_m;
      Mask is_raised = log_q<low, is_lowered = log_q> high;
      Floats q = exp(log_q), bound = exp(min(is_lowered ? high : low, splat(88)));
      sum[0] += is_lowered ? q - bound : zero;
      sum[1] += is_raised ? bound - q : zero;
      sum[2] += is_lowered ? bound : is_raised ? bound * share : zero;
      least = min(log_p - log_q, least), most = max(log_p - log_q, most);
    });
    for (int k = 0; k < 3; ++k) write_column(tile, sums.of[k], call.outputs[k]);
    write_column(tile, -tile.largest(-least), call.outputs[3]);
    write_column(tile, tile.largest(most), call.outputs[4]);
  });
}

// Scores, their weights, a cut and a temperature in; the four sums of `_Tails` out.
// jaxreject/_core/relaxing.py is the definition.
void sigmoid_tails(const Call& call, int64_t first, int64_t stop, Scratch& scratch) {
  each_tile<2>(call.classes, first, stop, scratch, [&](Tile tile, Floats* const* arrays) LAMBDA {
    Floats *scores = arrays[0], *weights = arrays[1], zero = {}, farthest = splat(1e30f);
    read_table(tile, call.inputs[0], scores);
    read_table(tile, call.inputs[1], weights);
    Floats cut = read_column(tile, call.inputs[2]),
           coldness = 1 / read_column(tile, call.inputs[3]);

    // Each score becomes its distance from the cut, and each weight negative if it lies below.
    Floats nearest = farthest;
    auto below = sum_steps<1>(tile, [&](int64_t i, Floats* sum) LAMBDA {
      Mask counts = is_finite(scores[i]) & (weights[i] > 0), is_below = scores[i] < cut;
      Floats weight = counts ? weights[i] : zero;
      scores[i] = counts ? min(abs(scores[i] - cut) * coldness, farthest) : farthest;
      weights[i] = is_below ? -weight : weight;
      nearest = min(scores[i], nearest);
      sum[0] += is_below ? weight : zero;
    });
    nearest = -tile.largest(-nearest);

    Floats unscale = exp(-nearest);
    auto sums = sum_steps<2>(tile, [&](int64_t i, Floats* sum) LAMBDA {
      Floats decay = exp(nearest - scores[i]), sigmoid = 1 / (1 + decay * unscale);
      Floats tail = weights[i] * decay * sigmoid;
      sum[0] += tail, sum[1] += abs(tail) * sigmoid;
    });
    write_column(tile, nearest, call.outputs[0]);
    write_column(tile, below.of[0], call.outputs[1]);
    write_column(tile, sums.of[0], call.outputs[2]);
    write_column(tile, sums.of[1], call.outputs[3]);
  });
}
