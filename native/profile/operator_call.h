// One call of a torch operator, as far as it can be read without touching a tensor's data.
#pragma once

#include <cstddef>
#include <cstdint>

namespace proflens {

struct TensorView {
  const int64_t* sizes = nullptr;
  size_t dimensions = 0;
  const char* dtype = nullptr;  // null for what is no tensor
  bool is_stand_in = false;     // Python code computes for it, as for a compiler's fake tensor or a DTensor

  explicit operator bool() const { return dtype; }
  int64_t elements(size_t from = 0) const {
    uint64_t count = 1;
    for (size_t axis = from; axis < dimensions; ++axis) count *= sizes[axis];
    return count;
  }
};

// Inputs can be read as the call begins, and the output as it ends; each only if it was asked for.
class OperatorCall {
 public:
  virtual const void* identity() const = 0;
  virtual const char* name() const = 0;
  virtual size_t inputs() const = 0;
  virtual TensorView input(size_t index) const = 0;
  virtual bool flag(size_t index) const = 0;  // an input that is known to be a bool
  virtual TensorView output() const = 0;

 protected:
  ~OperatorCall() = default;
};

}  // namespace proflens
