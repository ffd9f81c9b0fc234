// What a kernel is given: arrays of shape [..., width] whose leading axes broadcast.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

enum class Format { kFloat32, kBfloat16, kFloat16 };

struct Input {
  struct Axis {
    int64_t size, stride;  // the call's size, and 0 for a stride where this array is broadcast
  };

  const void* data;
  Format format;  // a table may have any, and a column has kFloat32
  int64_t count, width;
  std::vector<Axis> axes;  // from the last to the first; empty if nothing is broadcast

  bool is_one_row() const { return count == width; }
  int64_t bytes_each() const { return format == Format::kFloat32 ? 4 : 2; }

  // The least finite value, which is how many models mask a class.
  float least() const {
    if (format == Format::kFloat32) return -0x1.fffffep127f;
    return format == Format::kBfloat16 ? -0x1.fep127f : -65504.0f;
  }

  // The position of a row's first value.
  int64_t start(int64_t row) const {
    if (axes.empty()) return row * width;
    int64_t found = 0;
    for (const Axis& axis : axes) {
      found += row % axis.size * axis.stride;
      row /= axis.size;
    }
    return found;
  }

  float one_float(int64_t row) const { return static_cast<const float*>(data)[start(row)]; }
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
