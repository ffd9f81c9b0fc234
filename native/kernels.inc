// Every kernel, for vectors of kLanes floats. module.cc includes this once an instruction set.

// clang-format off
#include "vectors.inc"
#include "tiles.inc"
#include "divergences.inc"
#include "confidence.inc"
#include "means.inc"
// clang-format on

constexpr NamedKernel kKernels[] = {
    {"divergences", divergences},
    {"divergences_backward", divergences_backward},
    {"energy", energy},
    {"entropy", entropy},
    {"error_log_odds", error_log_odds},
    {"expected_error", expected_error},
    {"gini", gini},
    {"least_confidence", least_confidence},
    {"margin", margin},
    {"marginal", marginal},
    {"max_logit_pnorm", max_logit_pnorm},
};
