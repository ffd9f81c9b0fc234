// A stable radix sort of 32-bit keys, with their ties. jaxreject/_core/ranking.py is the
// definition.
//
// One pass deals the keys, by their leading bits, into buckets that fit in cache. Each bucket is
// then sorted by itself, and no tie spans two of them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <numeric>
#include <utility>
#include <vector>

#include "parallel.h"

namespace ranking {

constexpr int kLeadingBits = 16, kDigitBits = 11;
constexpr int64_t kBucketRows = 1 << 15, kStripeRows = 1 << 19;

struct Item {
  uint32_t key;
  int32_t index;
};

struct Ranking {
  int32_t *order, *start, *stop;
};

struct Stateless {};

inline uint32_t as_unsigned(int32_t key) { return uint32_t(key) ^ 0x80000000u; }
inline uint32_t leading(int32_t key) { return as_unsigned(key) >> (32 - kLeadingBits); }

// Sorts on the bits in which the keys differ. The result is in `items` or in `spare`.
inline const Item* sort(Item* items, Item* spare, int64_t size) {
  uint32_t least = UINT32_MAX, most = 0;
  for (int64_t i = 0; i < size; ++i)
    least = std::min(least, items[i].key), most = std::max(most, items[i].key);
  if (most <= least) return items;
  int bits = 32 - __builtin_clz(most - least), passes = (bits + kDigitBits - 1) / kDigitBits;
  int width = (bits + passes - 1) / passes;
  for (int shift = 0; shift < bits; shift += width) {
    auto digit = [=](Item item) { return (item.key - least) >> shift & ((1u << width) - 1); };
    int32_t places[1 << kDigitBits];
    std::fill_n(places, 1 << width, 0);
    for (int64_t i = 0; i < size; ++i) ++places[digit(items[i])];
    for (int32_t i = 0, before = 0; i < 1 << width; ++i) before += std::exchange(places[i], before);
    for (int64_t i = 0; i < size; ++i) spare[places[digit(items[i])]++] = items[i];
    std::swap(items, spare);
  }
  return items;
}

// Sorts items[first:stop] into the same positions of the ranking.
inline void finish(Item* items, int32_t first, int32_t stop, std::vector<Item>& spare, Ranking to) {
  int32_t size = stop - first;
  if (int64_t(spare.size()) < size) spare.resize(size);
  const Item* sorted = sort(items + first, spare.data(), size);
  for (int32_t i = 0, start = 0; i < size; ++i) {
    start = sorted[i].key == sorted[i - (i > 0)].key ? start : i;
    to.order[first + i] = sorted[i].index;
    to.start[first + i] = first + start;
  }
  for (int32_t i = size - 1, end = size; i >= 0; --i) {
    end = sorted[i].key == sorted[i + (i < size - 1)].key ? end : i + 1;
    to.stop[first + i] = first + end;
  }
}

// Deals the keys into `items`, and returns where each bucket starts and the last one ends.
inline std::vector<int32_t> deal(xla::ffi::ThreadPool& pool, const int32_t* keys, int64_t size,
                                 Item* items) {
  int64_t stripes = std::clamp<int64_t>(size / kStripeRows, 1, 64);
  auto edge = [=](int64_t stripe) { return size * stripe / stripes; };
  std::vector<std::vector<int32_t>> counts(stripes);
  in_parallel<Stateless>(pool, stripes, [&](int64_t stripe, Stateless&) {
    std::vector<int32_t> own(1 << kLeadingBits);
    for (int64_t i = edge(stripe), stop = edge(stripe + 1); i < stop; ++i) ++own[leading(keys[i])];
    counts[stripe] = std::move(own);
  });

  // Floats crowd into few leading bits, so a bucket takes as many of those as will fill it.
  std::vector<uint16_t> bucket_of(1 << kLeadingBits);
  std::vector<std::vector<int32_t>> places(stripes);
  std::vector<int32_t> bounds{0}, held(stripes);
  for (int bits = 0, filled = 0; bits < 1 << kLeadingBits; ++bits) {
    bucket_of[bits] = uint16_t(bounds.size() - 1);
    for (int64_t stripe = 0; stripe < stripes; ++stripe)
      held[stripe] += counts[stripe][bits], filled += counts[stripe][bits];
    if (filled - bounds.back() < kBucketRows && bits + 1 < 1 << kLeadingBits) continue;
    for (int32_t stripe = 0, place = bounds.back(); stripe < stripes; ++stripe) {
      places[stripe].push_back(place);
      place += std::exchange(held[stripe], 0);
    }
    bounds.push_back(filled);
  }

  in_parallel<Stateless>(pool, stripes, [&](int64_t stripe, Stateless&) {
    std::vector<int32_t> own = places[stripe];
    for (int64_t i = edge(stripe), stop = edge(stripe + 1); i < stop; ++i)
      items[own[bucket_of[leading(keys[i])]]++] = {as_unsigned(keys[i]), int32_t(i)};
  });
  return bounds;
}

inline void rank(xla::ffi::ThreadPool& pool, const int32_t* keys, int32_t size, Ranking to) {
  std::unique_ptr<Item[]> items(new Item[size]);
  std::vector<int32_t> bounds{0, size};
  if (size > 2 * kBucketRows) {
    bounds = deal(pool, keys, size, items.get());
  } else {
    for (int32_t i = 0; i < size; ++i) items[i] = {as_unsigned(keys[i]), i};
  }
  in_parallel<std::vector<Item>>(pool, bounds.size() - 1, [&](int64_t i, std::vector<Item>& spare) {
    finish(items.get(), bounds[i], bounds[i + 1], spare, to);
  });
}

}  // namespace ranking
