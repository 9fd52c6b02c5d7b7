#include "platform/loaded_object.h"

#include <linux/membarrier.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>

namespace proflens {
namespace {

// A library loads its slot with no barrier, so on aarch64 the wrapper that it finds there could still read
// the real function's address as null. The kernel runs a barrier on each thread, and no wrapper pays for one.
void show_stores_to_all_threads() {
#ifndef __x86_64__
  auto membarrier = [](int command) { return syscall(SYS_membarrier, command, 0, 0) == 0; };
  if (!membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED) && membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED))
    membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED);
#endif
}

}  // namespace

LoadedObject::LoadedObject(const dl_phdr_info& info) : info_(info) {
  const ElfW(Dyn)* entry = nullptr;
  for (int i = 0; i < info.dlpi_phnum; ++i) {
    if (info.dlpi_phdr[i].p_type != PT_DYNAMIC) continue;
    entry = reinterpret_cast<const ElfW(Dyn)*>(info.dlpi_addr + info.dlpi_phdr[i].p_vaddr);
  }
  for (; entry && entry->d_tag != DT_NULL; ++entry) {
    // glibc makes these absolute where the section is writable; the vDSO and musl leave offsets.
    uintptr_t value = entry->d_un.d_ptr;
    auto* address = reinterpret_cast<const void*>(value < info.dlpi_addr ? value + info.dlpi_addr : value);
    switch (entry->d_tag) {
      case DT_SYMTAB: symbols_ = static_cast<const ElfW(Sym)*>(address); break;
      case DT_STRTAB: names_ = static_cast<const char*>(address); break;
      case DT_GNU_HASH: gnu_hash_ = static_cast<const uint32_t*>(address); break;
      case DT_HASH: old_hash_ = static_cast<const uint32_t*>(address); break;
      case DT_JMPREL: relocations_[0].rows = static_cast<const ElfW(Rela)*>(address); break;
      case DT_PLTRELSZ: relocations_[0].bytes = value; break;
      case DT_RELA: relocations_[1].rows = static_cast<const ElfW(Rela)*>(address); break;
      case DT_RELASZ: relocations_[1].bytes = value; break;
    }
  }
}

LoadedObject::SlotKind LoadedObject::kind_of(const ElfW(Rela) & row) {
  switch (ELF64_R_TYPE(row.r_info)) {
    case R_X86_64_JUMP_SLOT:
    case R_AARCH64_JUMP_SLOT: return SlotKind::kCall;
    case R_X86_64_GLOB_DAT:
    case R_AARCH64_GLOB_DAT: return SlotKind::kAddress;
    case R_X86_64_64:
    case R_AARCH64_ABS64: return row.r_addend || row.r_offset % 8 ? SlotKind::kOther : SlotKind::kAddress;
    default: return SlotKind::kOther;
  }
}

void* LoadedObject::address_of(const ElfW(Sym) & symbol) const {
  if (symbol.st_shndx == SHN_UNDEF || ELF64_ST_TYPE(symbol.st_info) == STT_GNU_IFUNC) return nullptr;
  return reinterpret_cast<void*>(info_.dlpi_addr + symbol.st_value);
}

// dlsym would do, but it misses libraries loaded privately and clears the program's dlerror().
void* LoadedObject::definition(const char* name) const {
  auto defined_at = [&](uint32_t index) {
    return strcmp(names_ + symbols_[index].st_name, name) == 0 ? address_of(symbols_[index]) : nullptr;
  };
  if (!gnu_hash_) {
    for (uint32_t index = 0; old_hash_ && index < old_hash_[1]; ++index) {
      if (void* address = defined_at(index)) return address;
    }
    return nullptr;
  }
  uint32_t hash = 5381;
  for (const char* letter = name; *letter; ++letter) hash = hash * 33 + static_cast<unsigned char>(*letter);
  uint32_t bucket_count = gnu_hash_[0], first_symbol = gnu_hash_[1], filter_words = gnu_hash_[2];
  const uint32_t* buckets = gnu_hash_ + 4 + 2 * filter_words;
  const uint32_t* chains = buckets + bucket_count;
  uint32_t index = bucket_count ? buckets[hash % bucket_count] : 0;
  for (; index && index >= first_symbol; ++index) {
    uint32_t link = chains[index - first_symbol];
    if (void* address = (link | 1) == (hash | 1) ? defined_at(index) : nullptr) return address;
    if (link & 1) break;
  }
  return nullptr;
}

const ElfW(Phdr) * LoadedObject::segment_of(uintptr_t address, uint32_t type) const {
  for (int i = 0; i < info_.dlpi_phnum; ++i) {
    const ElfW(Phdr) & segment = info_.dlpi_phdr[i];
    if (segment.p_type == type && address - info_.dlpi_addr - segment.p_vaddr < segment.p_memsz)
      return &segment;
  }
  return nullptr;
}

bool LoadedObject::write(void** slot, void* value) const {
  uintptr_t address = uintptr_t(slot), page_size = sysconf(_SC_PAGESIZE), page = address & -page_size;
  const ElfW(Phdr)* segment = segment_of(address);
  if (!segment || !(segment->p_flags & PF_W)) return false;
  // The linker protects only the whole pages of the read-only-after-relocation part.
  const ElfW(Phdr)* relro = segment_of(address, PT_GNU_RELRO);
  bool read_only = relro && page + page_size <= info_.dlpi_addr + relro->p_vaddr + relro->p_memsz;
  auto* start = reinterpret_cast<void*>(page);
  if (mprotect(start, page_size, PROT_READ | PROT_WRITE | (segment->p_flags & PF_X ? PROT_EXEC : 0)) != 0) {
    return false;
  }
  show_stores_to_all_threads();
  __atomic_store_n(slot, value, __ATOMIC_RELEASE);
  if (read_only) mprotect(start, page_size, PROT_READ);
  return true;
}

}  // namespace proflens
