// Where an interpreter's globals lie, in this process or in another one of the same minor version.
#pragma once

#include <functional>
#include <optional>

#include "platform/process_memory.h"
#include "support/flat_map.h"

namespace proflens {

class InterpreterAddresses {
 public:
  // The first call needs the GIL.
  static const InterpreterAddresses& own();
  // `find` gives an exported symbol's address, or 0. Nothing if what lies there is not as we were built for.
  static std::optional<InterpreterAddresses> of(const ProcessMemory& memory,
                                                const std::function<uintptr_t(const char*)>& find);

  // The counterpart of one of our own interpreter's types, or of None, True or False.
  uintptr_t operator()(const void* object) const {
    const uintptr_t* found = statics_.size() ? statics_.find(uintptr_t(object)) : nullptr;
    return found ? *found : uintptr_t(object);
  }

  uintptr_t interpreter = 0, gil = 0;
  uintptr_t first_thread = 0, collecting = 0;  // fields of the interpreter
  uintptr_t world_stopper = 0;                 // another, in a free-threaded build; 0 if it is not known
  uintptr_t modules = 0;                       // the dict

 private:
  mutable FlatMap<uintptr_t> statics_;
};

}  // namespace proflens
