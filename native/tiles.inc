// A tile is the rows that are worked on together, copied into vectors.
//
// With few classes it is kLanes rows, one a lane, and a step is one class. With many it is one row,
// and a step is kLanes classes. Only the number of classes decides which, so a row's bits never
// depend on its neighbours. A value for each row is a vector in both.

constexpr int64_t kManyClasses = 128;

struct Tile {
  int64_t classes, first, rows;

  INLINE bool is_wide() const { return classes >= kManyClasses; }
  INLINE int64_t most_rows() const { return is_wide() ? 1 : kLanes; }
  INLINE int64_t steps() const { return is_wide() ? (classes + kLanes - 1) / kLanes : classes; }
  // Spare lanes repeat the last row.
  INLINE int64_t row(int lane) const { return first + (lane < rows ? lane : rows - 1); }

  INLINE Floats classes_at(int64_t step) const {
    if (!is_wide()) return splat(step);
    Floats lanes;
    for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = lane;
    return lanes + float(step * kLanes);
  }

  INLINE Floats sum(Floats x) const {
    for (int i = 1; is_wide() && i < kLanes; i *= 2) x = low_halves(x, x) + high_halves(x, x);
    return x;
  }

  INLINE Floats largest(Floats x) const {
    for (int i = 1; is_wide() && i < kLanes; i *= 2) x = max(low_halves(x, x), high_halves(x, x));
    return x;
  }
};

// Calls work(tile, scratch) on rows first to stop, with room for kArrays arrays of a tile's steps.
template <int kArrays, typename Work>
INLINE void each_tile(int64_t classes, int64_t first, int64_t stop, Scratch& scratch, Work work) {
  Tile tile{classes, first, 0};
  int64_t room = tile.steps() + kLanes;
  Floats* memory = static_cast<Floats*>(scratch.reserve(kArrays * room * sizeof(Floats)));
  Floats* arrays[kArrays];
  for (int i = 0; i < kArrays; ++i) arrays[i] = memory + i * room;
  for (; tile.first < stop; tile.first += tile.rows) {
    tile.rows = std::min(tile.most_rows(), stop - tile.first);
    work(tile, arrays);
  }
}

// Each row's totals of the terms that add(step, sums) adds. Long sums go in parts, to keep digits.
template <int kSums>
struct Sums {
  Floats of[kSums];
};

template <int kSums, typename Add>
INLINE Sums<kSums> sum_steps(const Tile& tile, Add add) {
  Sums<kSums> totals{};
  for (int64_t start = 0, steps = tile.steps(); start < steps; start += 32) {
    Sums<kSums> part{};
    for (int64_t i = start, stop = std::min(start + 32, steps); i < stop; ++i) add(i, part.of);
#pragma GCC unroll 8
    for (int k = 0; k < kSums; ++k) totals.of[k] += part.of[k];
  }
#pragma GCC unroll 8
  for (int k = 0; k < kSums; ++k) totals.of[k] = tile.sum(totals.of[k]);
  return totals;
}

// How each format is stored, and how a vector of it becomes floats.
struct Float32 {
  using Value = float;
  using Vector = Floats;
  static constexpr Value kMinusInf = -kInf;
  static INLINE Floats widened(Vector x) { return x; }
};

struct Bfloat16 {
  using Value = uint16_t;
  using Vector = Halves;
  static constexpr Value kMinusInf = 0xff80;
  static INLINE Floats widened(Vector x) { return Floats(__builtin_convertvector(x, Bits) << 16); }
};

struct Float16 {
  using Value = uint16_t;
  using Vector = Halves;
  static constexpr Value kMinusInf = 0xfc00;
  static INLINE Floats widened(Vector x) {
    Bits bits = __builtin_convertvector(x, Bits);
    Mask size = Mask(bits & 0x7fff);
    // The exponent's bias rises by 112, or by 224 for infinity and NaN.
    Mask normal = (size << 13) + (112 << 23);
    normal = size >= 0x7c00 ? normal + (112 << 23) : normal;
    Floats subnormal = __builtin_convertvector(size, Floats) * 0x1p-24f;
    return Floats(Bits(size < 0x400 ? subnormal : Floats(normal)) | (bits & 0x8000) << 16);
  }
};

// The first `count` values, or kLanes if that is fewer, and then -inf.
template <typename Stored>
INLINE Floats load(const typename Stored::Value* from, int64_t count) {
  typename Stored::Vector x;
  if (count >= kLanes) {
    std::memcpy(&x, from, sizeof x);
    return Stored::widened(x);
  }
  typename Stored::Value padded[kLanes];
  for (int lane = 0; lane < kLanes; ++lane)
    padded[lane] = lane < count ? from[lane] : Stored::kMinusInf;
  std::memcpy(&x, padded, sizeof x);
  return Stored::widened(x);
}

// Calls keep(step, values) for each step of the tile. Lanes past the last class hold -inf.
template <typename Stored, typename Keep>
INLINE void read_stored(const Tile& tile, const Input& table, Keep keep) {
  const auto* values = static_cast<const typename Stored::Value*>(table.data);
  if (tile.is_wide()) {
    const auto* row = values + table.start(tile.first);
    for (int64_t i = 0, classes = tile.classes; i < classes; i += kLanes)
      keep(i / kLanes, load<Stored>(row + i, classes - i));
    return;
  }
  int64_t starts[kLanes], count = table.count;
  for (int lane = 0; lane < kLanes; ++lane) starts[lane] = table.start(tile.row(lane));
  for (int64_t first = 0; first < tile.classes; first += kLanes) {
    Floats square[kLanes];
#pragma GCC unroll 16
    for (int lane = 0; lane < kLanes; ++lane)
      square[lane] = load<Stored>(values + starts[lane] + first, count - starts[lane] - first);
    transpose(square);
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i)
      if (first + i < tile.classes) keep(first + i, square[i]);
  }
}

// Copies the tile's values with -inf for `mask`, and returns each lane's largest.
template <typename Stored>
__attribute__((noinline)) Floats copy_stored(Tile tile, const Input& table, float mask,
                                             Floats* steps) {
  Floats top = splat(-kInf);
  read_stored<Stored>(tile, table, [&](int64_t step, Floats x) LAMBDA {
    x = x == mask ? splat(-kInf) : x;
    steps[step] = x;
    top = max(x, top);
  });
  return top;
}

INLINE Floats copy_table(const Tile& tile, const Input& table, float mask, Floats* steps) {
  if (table.format == Format::kFloat32) return copy_stored<Float32>(tile, table, mask, steps);
  if (table.format == Format::kBfloat16) return copy_stored<Bfloat16>(tile, table, mask, steps);
  return copy_stored<Float16>(tile, table, mask, steps);
}

INLINE void read_table(const Tile& tile, const Input& table, Floats* steps) {
  copy_table(tile, table, -kInf, steps);
}

// Copies the tile's logits, with -inf for the least finite value, and returns each row's largest.
INLINE Floats read_logits(const Tile& tile, const Input& logits, Floats* steps) {
  return tile.largest(copy_table(tile, logits, logits.least(), steps));
}

// Fetches the next tile a step at a time, while this one is being worked on.
struct Lookahead {
  uintptr_t next, step_bytes;

  INLINE Lookahead(const Tile& tile, const Input& table)
      : next(uintptr_t(table.data) +
             (table.start(tile.first) + tile.rows * tile.classes) * table.bytes_each()),
        step_bytes(kLanes * table.bytes_each()) {}
  INLINE void fetch(int64_t step) const {
    __builtin_prefetch(reinterpret_cast<const void*>(next + step * step_bytes), 0, 2);
  }
};

INLINE Floats read_column(const Tile& tile, const Input& column) {
  if (tile.is_wide() || column.is_one_row()) return splat(column.one_float(tile.first));
  float values[kLanes];
  for (int lane = 0; lane < kLanes; ++lane) values[lane] = column.one_float(tile.row(lane));
  return load<Float32>(values, kLanes);
}

INLINE void write_column(const Tile& tile, Floats values, float* column) {
  if (tile.rows == kLanes) {
    std::memcpy(column + tile.first, &values, sizeof values);
    return;
  }
  for (int lane = 0; lane < tile.rows; ++lane) column[tile.first + lane] = values[lane];
}

// `spare` is overwritten.
INLINE void write_table(const Tile& tile, const Floats* steps, Floats* spare, float* table) {
  if (!tile.is_wide()) {
    // A row's last vector runs over into the next row, so the last ones are stored first.
    float* rows = reinterpret_cast<float*>(spare);
    for (int64_t start = (tile.classes - 1) / kLanes * kLanes; start >= 0; start -= kLanes) {
      Floats square[kLanes];
      std::memcpy(square, steps + start, sizeof square);
      transpose(square);
#pragma GCC unroll 16
      for (int lane = 0; lane < kLanes; ++lane)
        std::memcpy(rows + lane * tile.classes + start, &square[lane], sizeof(Floats));
    }
    steps = spare;
  }
  std::memcpy(table + tile.first * tile.classes, steps, tile.rows * tile.classes * sizeof(float));
}
