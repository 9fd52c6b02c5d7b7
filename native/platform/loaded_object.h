// The dynamic tables of an ELF object that is loaded in this process.
#pragma once

#include <elf.h>
#include <link.h>

#include <cstdint>

namespace proflens {

class LoadedObject {
 public:
  enum class SlotKind { kOther, kCall, kAddress };

  explicit LoadedObject(const dl_phdr_info& info);

  bool contains(const void* address) const { return segment_of(uintptr_t(address)); }
  void* definition(const char* symbol) const;
  bool write(void** slot, void* value) const;

  // Calls visit(symbol name, slot, kind, the object's own definition or null) for each symbol relocation.
  template <typename Visit>
  void each_slot(Visit visit) const {
    for (const Relocations& table : relocations_) {
      for (size_t i = 0; table.rows && i < table.bytes / sizeof(ElfW(Rela)); ++i) {
        const ElfW(Rela) & row = table.rows[i];
        SlotKind kind = kind_of(row);
        if (kind == SlotKind::kOther) continue;
        const ElfW(Sym) & symbol = symbols_[ELF64_R_SYM(row.r_info)];
        visit(names_ + symbol.st_name, reinterpret_cast<void**>(info_.dlpi_addr + row.r_offset), kind,
              address_of(symbol));
      }
    }
  }

 private:
  struct Relocations {
    const ElfW(Rela) * rows = nullptr;
    size_t bytes = 0;
  };

  static SlotKind kind_of(const ElfW(Rela) & row);
  void* address_of(const ElfW(Sym) & symbol) const;
  const ElfW(Phdr) * segment_of(uintptr_t address, uint32_t type = PT_LOAD) const;

  const dl_phdr_info& info_;
  const ElfW(Sym) * symbols_ = nullptr;
  const char* names_ = nullptr;
  const uint32_t* gnu_hash_ = nullptr;
  const uint32_t* old_hash_ = nullptr;
  Relocations relocations_[2];
};

}  // namespace proflens
