#include "hooks/mpi_library.h"

#include <cstring>

#include "platform/patcher.h"

namespace proflens {
namespace {

bool has_standard_abi() {
  void* get_version = find_definition("PMPI_Abi_get_version");
  int major = -1, minor = -1;
  return get_version && call(get_version, &major, &minor) == 0 && major == 1;
}

bool is_mpich() {
  void* get_version = find_definition("PMPI_Get_library_version");
  static char version[8193];
  int length;
  if (!get_version || call(get_version, version, &length) != 0) return false;
  return strstr(version, "MPICH") || strstr(version, "MVAPICH") || strstr(version, "Intel(R) MPI");
}

void* find_either(const char* symbol, const char* other) {
  void* found = find_definition(symbol);
  return found ? found : find_definition(other);
}

}  // namespace

const MpiLibrary* MpiLibrary::loaded() {
  static MpiLibrary library;
  static const bool known = library.find();
  return known ? &library : nullptr;
}

bool MpiLibrary::find() {
  if (has_standard_abi()) {
    abi = {8, 32, 1, 0, 0x247, -3, -4};
  } else if (void* byte_type = find_definition("ompi_mpi_byte")) {
    abi = {8, 24, 1, 0, Word(byte_type), -2, -4};
  } else if (is_mpich()) {
    abi = {4, 20, Word(-1), 1, 0x4c00010d, -1, -3};
  }
  return abi.handle_size && (size_ = find_definition("PMPI_Comm_size")) &&
         (remote_size_ = find_definition("PMPI_Comm_remote_size")) &&
         (rank_ = find_definition("PMPI_Comm_rank")) &&
         (test_inter_ = find_definition("PMPI_Comm_test_inter")) &&
         (type_size_ = find_either("PMPI_Type_size_c", "PMPI_Type_size_x")) &&
         (elements_ = find_either("PMPI_Get_elements_c", "PMPI_Get_elements_x")) &&
         (test_cancelled_ = find_definition("PMPI_Test_cancelled"));
}

int MpiLibrary::ask(void* query, Word handle) {
  int answer = 0;
  call(query, handle, &answer);
  return answer;
}

Word MpiLibrary::handle_at(Word array, int index) const {
  return abi.handle_size == 4 ? reinterpret_cast<uint32_t*>(array)[index]
                              : reinterpret_cast<Word*>(array)[index];
}

// An empty message may name no valid type, and asking about one would abort the job.
int64_t MpiLibrary::bytes(int64_t count, Word type) const {
  int64_t size = 0;
  if (count > 0) call(type_size_, type, &size);
  return count * size;
}

int64_t MpiLibrary::received(Word status) const {
  int64_t size = 0;
  if (!ask(test_cancelled_, status)) call(elements_, status, abi.byte_type, &size);
  return size;
}

}  // namespace proflens
