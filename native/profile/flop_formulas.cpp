#include "profile/flop_formulas.h"

namespace proflens {
namespace {

using Count = std::optional<FlopCount>;

template <size_t kFirst, size_t kDimensions>
Count matrices(const OperatorCall& call) {
  TensorView left = call.input(kFirst), right = call.input(kFirst + 1);
  if (left.dimensions != kDimensions || right.dimensions != kDimensions) return {};
  return FlopCount{2 * left.elements() * right.sizes[kDimensions - 1]};
}

// Each weight is used once at each place of the output, or of the input if the convolution is transposed.
Count convolution(const OperatorCall& call) {
  constexpr size_t kTransposed = 6;
  TensorView input = call.input(0), weight = call.input(1);
  if (input.dimensions < 3 || weight.dimensions != input.dimensions) return {};
  if (!call.flag(kTransposed)) return FlopCount{2 * weight.elements(), FlopCount::Scale::kOutputPlaces};
  return FlopCount{2 * weight.elements() * input.sizes[0] * input.elements(2)};
}

// Sequences of several lengths come packed into three dimensions, and their lengths are a tensor's data.
template <size_t kLengthAxis>
Count attention(const OperatorCall& call) {
  TensorView query = call.input(0), key = call.input(1), value = call.input(2);
  if (query.dimensions != 4 || key.dimensions != 4 || value.dimensions != 4) return {};
  int64_t scores = query.sizes[0] * query.sizes[1] * query.sizes[2] * key.sizes[kLengthAxis];
  return FlopCount{2 * scores * (query.sizes[3] + value.sizes[3])};
}

// Its weights are packed, so only the output tells how many there are.
Count quantized_linear(const OperatorCall& call) {
  TensorView input = call.input(0);
  if (!input.dimensions) return {};
  return FlopCount{2 * input.elements(), FlopCount::Scale::kOutputFeatures};
}

constexpr FlopFormula kFormulas[] = {
    {"aten::mm", FlopFormula::kMatrices, matrices<0, 2>},
    {"aten::addmm", FlopFormula::kMatrices, matrices<1, 2>},
    {"aten::bmm", FlopFormula::kMatrices, matrices<0, 3>},
    {"aten::baddbmm", FlopFormula::kMatrices, matrices<1, 3>},
    {"aten::_scaled_mm", FlopFormula::kMatrices, matrices<0, 2>},
    {"aten::_int_mm", FlopFormula::kMatrices, matrices<0, 2>},
    {"aten::convolution", FlopFormula::kConvolution, convolution},
    {"aten::_convolution", FlopFormula::kConvolution, convolution},
    {"aten::_scaled_dot_product_flash_attention", FlopFormula::kAttention, attention<2>},
    {"aten::_scaled_dot_product_efficient_attention", FlopFormula::kAttention, attention<2>},
    {"aten::_scaled_dot_product_cudnn_attention", FlopFormula::kAttention, attention<2>},
    {"aten::_flash_attention_forward", FlopFormula::kAttentionKernel, attention<1>},
    {"aten::_efficient_attention_forward", FlopFormula::kAttentionKernel, attention<1>},
    {"quantized::linear", FlopFormula::kQuantized, quantized_linear},
    {"quantized::linear_relu", FlopFormula::kQuantized, quantized_linear},
    {"quantized::linear_dynamic", FlopFormula::kQuantized, quantized_linear},
    {"quantized::linear_dynamic_fp16", FlopFormula::kQuantized, quantized_linear},
    {"quantized::linear_relu_dynamic", FlopFormula::kQuantized, quantized_linear},
    {"quantized::linear_relu_dynamic_fp16", FlopFormula::kQuantized, quantized_linear},
};

}  // namespace

std::optional<int64_t> FlopCount::with_output(const OperatorCall& call) const {
  if (scale == Scale::kNone) return flops;
  TensorView output = call.output();
  if (output.dimensions < (scale == Scale::kOutputPlaces ? 3 : 1)) return {};
  return flops * (scale == Scale::kOutputPlaces ? output.sizes[0] * output.elements(2)
                                                : output.sizes[output.dimensions - 1]);
}

const FlopFormula* flop_formula_of(std::string_view name) {
  for (const FlopFormula& formula : kFormulas) {
    if (formula.name == name) return &formula;
  }
  return nullptr;
}

}  // namespace proflens
