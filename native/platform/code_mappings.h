// Which file a machine instruction comes from. It reads /proc, and so needs no lock of the dynamic linker.
#pragma once

#include <vector>

#include "support/own_heap.h"

namespace proflens {

class CodeMappings {
 public:
  struct Mapping {
    uintptr_t start, end, file_offset;
    Text path;  // or a name in brackets, such as [vdso]
  };

  const Mapping* find(uintptr_t address);  // good until the next call

 private:
  void load();

  std::vector<Mapping> mappings_;
  int64_t next_load_ = 0;
};

}  // namespace proflens
