// What a kernel is given: arrays of shape [..., width] whose leading axes broadcast.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

struct Input {
  struct Axis {
    int64_t size, stride;  // the call's size, and 0 for a stride where this array is broadcast
  };

  const float *data, *end;
  int64_t width;
  std::vector<Axis> axes;  // from the last to the first; empty if nothing is broadcast

  bool is_one_row() const { return end - data == width; }

  const float* row(int64_t index) const {
    if (axes.empty()) return data + index * width;
    const float* found = data;
    for (const Axis& axis : axes) {
      found += index % axis.size * axis.stride;
      index /= axis.size;
    }
    return found;
  }
};

struct Call {
  int64_t classes;
  std::vector<Input> inputs;
  std::vector<float*> outputs;  // null for one that is not wanted
};

// One thread's memory, aligned for any vector.
class Scratch {
 public:
  void* reserve(size_t bytes) {
    lines_.resize(bytes / sizeof(Line) + 1);
    return lines_.data();
  }

 private:
  struct alignas(64) Line {
    float values[16];
  };
  std::vector<Line> lines_;
};

struct NamedKernel {
  std::string_view name;
  void (*run)(const Call& call, int64_t first, int64_t stop, Scratch& scratch);
};
