// The loaded MPI library, asked through its profiling interface so that no wrapper sees the questions.
#pragma once

#include <cstddef>

#include "hooks/words.h"

namespace proflens {

// What mpi.h would say.
struct MpiAbi {
  size_t handle_size, status_size;
  Word in_place, status_ignore, byte_type;
  int no_process, this_root;  // MPI_PROC_NULL and MPI_ROOT
};

class MpiLibrary {
 public:
  // Null unless it has the ABI of MPICH, of Open MPI or of the MPI standard.
  static const MpiLibrary* loaded();

  Word handle_at(Word array, int index) const;
  int64_t bytes(int64_t count, Word type) const;
  int64_t received(Word status) const;

  int size(Word communicator) const { return ask(size_, communicator); }
  int rank(Word communicator) const { return ask(rank_, communicator); }
  int peers(Word communicator) const {
    return ask(is_inter(communicator) ? remote_size_ : size_, communicator);
  }
  bool is_inter(Word communicator) const { return ask(test_inter_, communicator); }

  MpiAbi abi{};

 private:
  bool find();
  static int ask(void* query, Word handle);

  void *size_, *remote_size_, *rank_, *test_inter_, *type_size_, *elements_, *test_cancelled_;
};

}  // namespace proflens
