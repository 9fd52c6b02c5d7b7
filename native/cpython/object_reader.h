// Reads Python objects by copying them, with no GIL and no reference. What is torn, freed or of another
// type gives 0 or an empty text.
#pragma once

#include <optional>
#include <vector>

#include "cpython/interpreter_addresses.h"
#include "platform/process_memory.h"
#include "sampler/code.h"

namespace proflens {

class ObjectReader {
 public:
  explicit ObjectReader(const ProcessMemory& memory,
                        const InterpreterAddresses& at = InterpreterAddresses::own())
      : memory(memory), at(at) {}

  bool is_a(uintptr_t object, const void* type) const;  // exactly
  Text text(uintptr_t string) const;                    // UTF-8, with lone surrogates passed through
  Text path(uintptr_t string) const;                    // as the file system has it
  Text bytes(uintptr_t object) const;
  std::vector<uintptr_t> items(uintptr_t list_or_tuple) const;
  std::vector<uintptr_t> members(uintptr_t set) const;

  // Keys are searched one by one, and only so many: the oldest, or with a negative number the newest.
  uintptr_t item(uintptr_t dict, std::string_view key, int most_keys) const;
  uintptr_t attribute(uintptr_t instance, std::string_view name) const;  // of the instance itself
  std::vector<std::pair<uintptr_t, uintptr_t>> modules() const;  // the items of sys.modules, and zeros
  uintptr_t globals_of(uintptr_t module) const;
  uintptr_t global(std::string_view module, std::string_view name) const;

  // With `instructions`, also what is needed to follow a frame that runs it.
  std::optional<Code> code(uintptr_t object, bool instructions) const;

  const ProcessMemory memory;
  const InterpreterAddresses& at;

 private:
  struct Entries {
    size_t first;  // the position of the first one
    std::vector<std::pair<uintptr_t, uintptr_t>> pairs;
  };

  Entries entries(uintptr_t keys, int most) const;
  std::vector<uint32_t> characters(uintptr_t string) const;
  uintptr_t find(uintptr_t keys, uintptr_t values, std::string_view key, int most_keys) const;
};

// These need the GIL. From the first on, a code object that dies starts a new generation at its address.
void watch_code_deaths();
void note_interpreter();

}  // namespace proflens
