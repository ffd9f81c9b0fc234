// The library that jaxreject/_core/library.py loads: XLA's entry points, and the choice of
// instruction set. It uses nothing of Python's.

#include <algorithm>
#include <cstring>
#include <iterator>
#include <limits>
#include <utility>

#include "call.h"
#include "parallel.h"
#include "ranking.h"
#include "xla/ffi/api/ffi.h"

#ifdef __linux__
#include <sys/mman.h>
#endif

#ifdef __FAST_MATH__
#error "The kernels rely on infinities, NaN and the order of their sums; leave out -ffast-math."
#endif

#define EXPORT extern "C" __attribute__((visibility("default")))
#define INLINE inline __attribute__((always_inline))
#define LAMBDA __attribute__((always_inline))

#define PRAGMA(text) _Pragma(#text)
#ifdef __clang__
#define BEGIN_TARGET(sets) \
  PRAGMA(clang attribute push(__attribute__((target(sets))), apply_to = function))
#define END_TARGET PRAGMA(clang attribute pop)
#else
#define BEGIN_TARGET(sets) PRAGMA(GCC push_options) PRAGMA(GCC target(sets))
#define END_TARGET PRAGMA(GCC pop_options)
#endif

// GCC otherwise leaves the kernels' long chains of operations one after another.
#if defined(__x86_64__) && !defined(__clang__)
#pragma GCC optimize("schedule-insns", "sched-pressure")
#endif

namespace {

namespace ffi = xla::ffi;

namespace baseline {
constexpr int kLanes = 4;
#include "kernels.inc"
}  // namespace baseline

#ifdef __x86_64__
BEGIN_TARGET("avx2,fma")
namespace avx2 {
constexpr int kLanes = 8;
#include "kernels.inc"
}  // namespace avx2
END_TARGET

BEGIN_TARGET("avx2,fma,avx512f,avx512dq")
namespace avx512 {
constexpr int kLanes = 16;
#include "kernels.inc"
}  // namespace avx512
END_TARGET

constexpr const NamedKernel* kSets[] = {baseline::kKernels, avx2::kKernels, avx512::kKernels};

int usable_sets() {
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 1;
  return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") ? 3 : 2;
}
#else
constexpr const NamedKernel* kSets[] = {baseline::kKernels};

int usable_sets() { return 1; }
#endif

constexpr int64_t kPartValues = 1 << 15;  // less is not worth another thread
constexpr int64_t kPartsPerThread = 32;

const NamedKernel* find_kernel(std::string_view name, int64_t set) {
  if (set < 0 || set >= usable_sets()) return nullptr;
  for (size_t i = 0; i < std::size(baseline::kKernels); ++i)
    if (kSets[set][i].name == name) return &kSets[set][i];
  return nullptr;
}

Format format_of(ffi::DataType type) {
  if (type == ffi::DataType::BF16) return Format::kBfloat16;
  return type == ffi::DataType::F16 ? Format::kFloat16 : Format::kFloat32;
}

Input as_input(const ffi::AnyBuffer& buffer, ffi::Span<const int64_t> shape) {
  auto own = buffer.dimensions();
  int64_t count = buffer.element_count();
  Input input{buffer.untyped_data(), format_of(buffer.element_type()), count, own.back(), {}};
  if (std::equal(own.begin(), own.end() - 1, shape.begin())) return input;
  for (int64_t axis = own.size() - 2, stride = own.back(); axis >= 0; stride *= own[axis--])
    input.axes.push_back({shape[axis], own[axis] == 1 ? 0 : stride});
  return input;
}

// Faulting in a fresh table by small pages takes longer than computing it.
void ask_for_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kPage = 2 << 20;
  uintptr_t first = (uintptr_t(data) + kPage - 1) & -kPage;
  uintptr_t stop = (uintptr_t(data) + bytes) & -kPage;
  if (first + kPage < stop) madvise(reinterpret_cast<void*>(first), stop - first, MADV_HUGEPAGE);
#endif
}

ffi::Error out_of_memory() {
  return ffi::Error(ffi::ErrorCode::kResourceExhausted, "jaxreject's kernel is out of memory");
}

ffi::Error map_rows(ffi::ThreadPool pool, std::string_view name, int64_t set,
                    ffi::RemainingArgs arguments, ffi::RemainingRets results) try {
  const NamedKernel* kernel = find_kernel(name, set);
  if (!kernel) return ffi::Error::InvalidArgument("jaxreject has no such kernel on this processor");
  auto shape = results.get<ffi::Buffer<ffi::F32>>(0).value()->dimensions();
  int64_t rows = 1;
  for (size_t axis = 0; axis + 1 < shape.size(); ++axis) rows *= shape[axis];

  Call call;
  for (size_t i = 0; i < arguments.size(); ++i)
    call.inputs.push_back(as_input(arguments.get<ffi::AnyBuffer>(i).value(), shape));
  for (size_t i = 0; i < results.size(); ++i) {
    auto result = results.get<ffi::Buffer<ffi::F32>>(i).value();
    call.outputs.push_back(result->element_count() ? result->typed_data() : nullptr);
    ask_for_huge_pages(result->typed_data(), result->size_bytes());
  }
  call.classes = call.inputs[0].width;

  int64_t most_parts = kPartsPerThread * std::max<int64_t>(pool.num_threads(), 1);
  int64_t size = std::max(kPartValues / call.classes, rows / most_parts) + 1;
  in_parallel<Scratch>(pool, (rows + size - 1) / size, [&](int64_t part, Scratch& scratch) {
    kernel->run(call, part * size, std::min(rows, (part + 1) * size), scratch);
  });
  return ffi::Error::Success();
} catch (const std::bad_alloc&) {
  return out_of_memory();
}

ffi::Error rank_rows(ffi::ThreadPool pool, ffi::Buffer<ffi::S32> keys,
                     ffi::ResultBuffer<ffi::S32> order, ffi::ResultBuffer<ffi::S32> start,
                     ffi::ResultBuffer<ffi::S32> stop) try {
  int64_t size = keys.dimensions().back();
  for (int64_t at = 0; at < int64_t(keys.element_count()); at += size) {
    ranking::Ranking to{order->typed_data() + at, start->typed_data() + at,
                        stop->typed_data() + at};
    ranking::rank(pool, keys.typed_data() + at, int32_t(size), to);
  }
  return ffi::Error::Success();
} catch (const std::bad_alloc&) {
  return out_of_memory();
}

XLA_FFI_DEFINE_HANDLER(kMapRows, map_rows,
                       ffi::Ffi::Bind()
                           .Ctx<ffi::ThreadPool>()
                           .Attr<std::string_view>("name")
                           .Attr<int64_t>("set")
                           .RemainingArgs()
                           .RemainingRets());

XLA_FFI_DEFINE_HANDLER(kRank, rank_rows,
                       ffi::Ffi::Bind()
                           .Ctx<ffi::ThreadPool>()
                           .Arg<ffi::Buffer<ffi::S32>>()
                           .Ret<ffi::Buffer<ffi::S32>>()
                           .Ret<ffi::Buffer<ffi::S32>>()
                           .Ret<ffi::Buffer<ffi::S32>>());

}  // namespace

EXPORT XLA_FFI_Error* jaxreject_rows(XLA_FFI_CallFrame* frame) { return kMapRows(frame); }
EXPORT XLA_FFI_Error* jaxreject_rank(XLA_FFI_CallFrame* frame) { return kRank(frame); }
// How many of the baseline, AVX2 and AVX-512 this processor has.
EXPORT int jaxreject_instruction_sets() { return usable_sets(); }
