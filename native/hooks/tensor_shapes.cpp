// The two functions through which torch makes nearly every tensor. They take its shape and dtype as
// plain arguments, so even a copy inside an operator is described, and no dispatch mode is needed.
#include <iterator>

#include "hooks/allocators.h"
#include "platform/patcher.h"

namespace proflens {
namespace {

struct Sizes {  // c10::IntArrayRef
  const int64_t* values;
  size_t count;
};

// at::TensorBase, which is returned through a hidden pointer because it has a destructor. Returning
// the real function's result constructs it in place, so it is neither copied nor destroyed here.
struct Tensor {
  void* implementation;
  Tensor(const Tensor&) = delete;
  ~Tensor() {}
};

// By c10::ScalarType, whose numbers are part of torch's file format.
const char* const kDtypes[] = {"uint8",           "int8",
                               "int16",           "int32",
                               "int64",           "float16",
                               "float32",         "float64",
                               "complex32",       "complex64",
                               "complex128",      "bool",
                               "qint8",           "quint8",
                               "qint32",          "bfloat16",
                               "quint4x2",        "quint2x4",
                               "bits1x8",         "bits2x4",
                               "bits4x2",         "bits8",
                               "bits16",          "float8_e5m2",
                               "float8_e4m3fn",   "float8_e5m2fnuz",
                               "float8_e4m3fnuz", "uint16",
                               "uint32",          "uint64"};

class Making {
 public:
  Making(Sizes sizes, uint8_t dtype) {
    if (dtype >= std::size(kDtypes)) return;
    tensor_ = {sizes.values, sizes.count, kDtypes[dtype]};
    tensor_in_making = &tensor_;
  }
  ~Making() { tensor_in_making = nullptr; }

 private:
  TensorInMaking tensor_;
};

Tensor (*real_empty)(Sizes, void*, uint64_t, int8_t, uint16_t);
Tensor (*real_empty_strided)(Sizes, Sizes, void*, uint64_t, int8_t);

Tensor on_empty(Sizes sizes, void* allocator, uint64_t keys, int8_t dtype, uint16_t format) {
  Making making(sizes, dtype);
  return real_empty(sizes, allocator, keys, dtype, format);
}

Tensor on_empty_strided(Sizes sizes, Sizes strides, void* allocator, uint64_t keys, int8_t dtype) {
  Making making(sizes, dtype);
  return real_empty_strided(sizes, strides, allocator, keys, dtype);
}

Patch patches[] = {
    make_patch("_ZN2at6detail13empty_genericEN3c108ArrayRefIlEEPNS1_9AllocatorENS1_14DispatchKeySetENS1_"
               "10ScalarTypeESt8optionalINS1_12MemoryFormatEE",
               on_empty, real_empty, true),
    make_patch("_ZN2at6detail21empty_strided_genericEN3c108ArrayRefIlEES3_PNS1_9AllocatorENS1_"
               "14DispatchKeySetENS1_10ScalarTypeE",
               on_empty_strided, real_empty_strided, true),
};

}  // namespace

const char* dtype_name(size_t scalar_type) {
  return scalar_type < std::size(kDtypes) ? kDtypes[scalar_type] : nullptr;
}

void hook_tensor_shapes() { add_patches(patches, std::size(patches)); }
size_t hooked_tensor_shape_slots() { return patches[0].slots; }

}  // namespace proflens
