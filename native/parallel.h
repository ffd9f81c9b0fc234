// Sharing a loop with XLA's thread pool.
#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <new>
#include <thread>

#include "xla/ffi/api/ffi.h"

// Runs work(part, state) for each part, where every thread has a State of its own.
//
// The caller takes parts too, and waits only for those that have begun, so a busy pool cannot
// deadlock it. A helper that starts late finds no part left, and touches only the shared counts.
template <typename State, typename Work>
void in_parallel(xla::ffi::ThreadPool& pool, int64_t parts, const Work& work) {
  struct Progress {
    std::atomic<int64_t> begun{0}, done{0};
    std::atomic<bool> out_of_memory{false};
  };
  auto progress = std::make_shared<Progress>();
  auto take_parts = [progress, parts, &work] {
    State state;
    for (int64_t part; (part = progress->begun++) < parts; ++progress->done) {
      try {
        work(part, state);
      } catch (const std::bad_alloc&) {
        progress->out_of_memory = true;
      }
    }
  };
  for (int64_t helpers = std::min(parts, pool.num_threads()) - 1; helpers > 0; --helpers)
    pool.Schedule(decltype(take_parts)(take_parts));
  take_parts();
  while (progress->done < parts) std::this_thread::yield();
  if (progress->out_of_memory) throw std::bad_alloc();
}
