// Vectors of kLanes floats, and the elementary functions on them. No lane affects another.

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Bits = uint32_t __attribute__((vector_size(4 * kLanes)));
using Mask = int32_t __attribute__((vector_size(4 * kLanes)));
using Halves = uint16_t __attribute__((vector_size(2 * kLanes)));

constexpr float kInf = std::numeric_limits<float>::infinity();
constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();
// Below this magnitude e^x - 1 - x comes from its series; above it the subtraction is harmless.
constexpr float kNear = 0.5f;
// log 2 in two parts. Any exponent times the first is exact.
constexpr float kLog2High = 0.693359375f, kLog2Low = -2.12194440e-4f;

INLINE Floats splat(float x) { return x - Floats{}; }
INLINE Floats abs(Floats x) { return Floats(Bits(x) & 0x7fffffffu); }
INLINE Mask is_finite(Floats x) { return abs(x) < kInf; }
// Where either is NaN, these give the second.
INLINE Floats max(Floats a, Floats b) { return a > b ? a : b; }
INLINE Floats min(Floats a, Floats b) { return a < b ? a : b; }

INLINE bool any(Mask mask) {
  int32_t found = 0;
  for (int lane = 0; lane < kLanes; ++lane) found |= mask[lane];
  return found != 0;
}

// The lanes of a and b in turn, from lane `kFirst` of each.
template <int kFirst, int... kLane>
INLINE Floats interleave(Floats a, Floats b, std::integer_sequence<int, kLane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, (kFirst + kLane / 2 + kLane % 2 * kLanes)...);
#else
  return __builtin_shuffle(a, b, Mask{(kFirst + kLane / 2 + kLane % 2 * kLanes)...});
#endif
}

INLINE Floats low_halves(Floats a, Floats b) {
  return interleave<0>(a, b, std::make_integer_sequence<int, kLanes>());
}

INLINE Floats high_halves(Floats a, Floats b) {
  return interleave<kLanes / 2>(a, b, std::make_integer_sequence<int, kLanes>());
}

INLINE void transpose(Floats (&square)[kLanes]) {
#pragma GCC unroll 4
  for (int round = 1; round < kLanes; round *= 2) {
    Floats mixed[kLanes];
#pragma GCC unroll 8
    for (int i = 0; i < kLanes / 2; ++i) {
      mixed[2 * i] = low_halves(square[i], square[i + kLanes / 2]);
      mixed[2 * i + 1] = high_halves(square[i], square[i + kLanes / 2]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) square[i] = mixed[i];
  }
}

// (e^x - 1 - x) / x^2, to working precision for |x| < kNear.
INLINE Floats curvature(Floats x) {
  Floats total = x * (1.0f / 5040) + 1.0f / 720;
  total = total * x + 1.0f / 120;
  total = total * x + 1.0f / 24;
  total = total * x + 1.0f / 6;
  return total * x + 0.5f;
}

// The same for |x| < 0.35, where a Chebyshev fit does with one term fewer.
INLINE Floats reduced_curvature(Floats x) {
  Floats total = x * 0.00139269186f + 0.0083637666f;
  total = total * x + 0.0416665487f;
  total = total * x + 0.166665733f;
  return total * x + 0.5f;
}

// e^x as scale e^rest, with a power of two for the scale. It is 1 for |x| < log(2) / 2.
struct Reduced {
  Floats scale, rest;
};

// For x up to 88. From -88 down the scale is 0, and NaN is passed on in the rest.
INLINE Reduced reduce(Floats x) {
  // Adding this rounds to a whole number, and leaves the scale's biased exponent in the low bits.
  constexpr float kRounder = 0x1.8p23f + 127;
  x = max(splat(-88), x);
  Floats rounded = x * 1.44269504f + kRounder, exponent = rounded - kRounder;
  // The wider vectors come with a fused multiply-add, whose product is exact in one part.
  Floats rest =
      kLanes > 4 ? x - exponent * 0.693147181f : x - exponent * kLog2High - exponent * kLog2Low;
  return {Floats(Bits(rounded) << 23), rest};
}

INLINE Floats exp(Floats x) {
  auto [scale, rest] = reduce(x);
  return scale * (1 + rest * (1 + rest * reduced_curvature(rest)));
}

// For finite x above 0.
INLINE Floats log(Floats x) {
  constexpr uint32_t kRootOfHalf = 0x3f3504f3;
  Mask power = Mask(Bits(x) - kRootOfHalf) >> 23;
  Floats exponent = __builtin_convertvector(power, Floats);
  Floats f = Floats(Bits(x) - (Bits(power) << 23)) - 1;
  // log(1 + f) = 2 atanh(z), and 2 z = f - z f.
  Floats z = f / (2 + f), square = z * z;
  Floats series = square * (2.0f / 3 + square * (0.4f + square * (2.0f / 7 + square * (2.0f / 9))));
  return exponent * kLog2High + (f - (z * (f - series) - exponent * kLog2Low));
}

// log(ratio), given also ratio - 1 to its own precision.
INLINE Floats log_ratio(Floats ratio, Floats excess) {
  Mask near = abs(excess) < kNear;
  Floats x = near ? 1 + excess : ratio;
  return log(x) + (near ? (excess - (x - 1)) / x : Floats{});
}

INLINE Floats log1p(Floats x) { return log_ratio(1 + x, x); }

// other - base without cancellation, given other = base e^x.
INLINE Floats growth(Floats base, Floats other, Floats x) {
  return abs(x) < kNear ? base * x * (1 + x * curvature(x)) : other - base;
}

// a - b as its rounded value and its rounding error (Knuth's two-sum).
struct Difference {
  Floats rounded, error;
};

INLINE Difference two_difference(Floats a, Floats b) {
  Floats rounded = a - b, part = rounded - a;
  return {rounded, (a - (rounded - part)) - (b + part)};
}
