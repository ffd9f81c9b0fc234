// Every kernel, for vectors of kLanes floats. module.cc includes this once an instruction set.

// clang-format off
#include "vectors.inc"
#include "tiles.inc"
#include "divergences.inc"
#include "confidence.inc"
// clang-format on

constexpr NamedKernel kKernels[] = {
    {"divergences", divergences},
    {"divergences_backward", divergences_backward},
    {"energy", energy},
    {"entropy", entropy},
    {"error_log_odds", error_log_odds},
    {"gini", gini},
    {"least_confidence", least_confidence},
    {"margin", margin},
};
