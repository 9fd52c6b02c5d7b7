// The FLOPs of the operators that multiply matrices, from their shapes. A multiply-add is 2.
#pragma once

#include <optional>
#include <string_view>

#include "profile/operator_call.h"

namespace proflens {

// What the inputs tell of a count.
struct FlopCount {
  enum class Scale { kNone, kOutputPlaces, kOutputFeatures };

  int64_t flops;
  Scale scale = Scale::kNone;  // what they are still to be multiplied by

  std::optional<int64_t> with_output(const OperatorCall& call) const;
};

struct FlopFormula {
  // One product can run inside another. If they are of one kind, the inner has the true shapes, as under
  // `vmap`. If not, it is only a part of the outer's work.
  enum Kind { kMatrices, kConvolution, kAttention, kAttentionKernel, kQuantized };

  std::string_view name;
  Kind kind;
  std::optional<FlopCount> (*count)(const OperatorCall&);  // nothing for shapes that it does not know

  bool needs_output() const { return kind == kConvolution || kind == kQuantized; }
};

const FlopFormula* flop_formula_of(std::string_view name);  // null if it has none

}  // namespace proflens
