// Every kernel, for vectors of kLanes floats. module.cc includes this once an instruction set.

// clang-format off
#include "vectors.inc"
#include "tiles.inc"
#include "divergences.inc"
#include "confidence.inc"
#include "means.inc"
#include "tilt.inc"
#include "probes.inc"
// clang-format on

constexpr NamedKernel kKernels[] = {
    {"clipped_sums", clipped_sums},
    {"divergences", divergences},
    {"divergences_backward", divergences_backward},
    {"energy", energy},
    {"entropy", entropy},
    {"error_log_odds", error_log_odds},
    {"expected_error", expected_error},
    {"gini", gini},
    {"least_confidence", least_confidence},
    {"logit_margin", logit_margin},
    {"margin", margin},
    {"marginal", marginal},
    {"max_logit_pnorm", max_logit_pnorm},
    {"peak", peak},
    {"sigmoid_tails", sigmoid_tails},
    {"softened_moments", softened_moments},
    {"tilted_mean", tilted_mean},
};
