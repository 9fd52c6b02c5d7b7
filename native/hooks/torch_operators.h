// Sees every call of a torch operator. Everything here needs the GIL.
#pragma once

#include <cstdint>

namespace proflens {

// Finds out how this torch describes a call, from one that is made while this lives: `target.copy_(source)`,
// with an int16 target and a float64 source of 11 by 13. No profiler sees that call.
class OperatorTrial {
 public:
  struct Known {
    uintptr_t target, source;  // their TensorImpls
    uint64_t keys;             // the target's dispatch keys
    uint64_t python_key;
  };

  explicit OperatorTrial(const Known& known);
  ~OperatorTrial();
  OperatorTrial(const OperatorTrial&) = delete;

  // What is not as expected, or null. Only after a trial without a fault are calls reported.
  const char* finish();

 private:
  const char* fault_;
};

}  // namespace proflens
