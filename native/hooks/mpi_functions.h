// The MPI functions that are wrapped, and where their arguments say how much is sent.
//
// Bytes are the data without the gaps of a derived type, and 0 to MPI_PROC_NULL. Sendrecv counts both
// directions. A collective counts what this rank puts in, also with MPI_IN_PLACE; but Bcast counts its buffer
// on every rank, and Scatter what a rank receives, except on the root. Start counts the persistent requests
// that were made during the recording. Isendrecv and Neighbor_alltoall have no bytes.
#pragma once

#include "hooks/mpi_library.h"

namespace proflens {

// One call's arguments. They are read only after it has succeeded, so every handle that matters is valid.
struct MpiArguments {
  const MpiLibrary& mpi;
  const Words<14>& words;
  bool large;  // the MPI_X_c form, whose counts have 64 bits

  int number(int at) const { return int(words[at]); }
  int64_t count(int at) const { return large ? int64_t(words[at]) : number(at); }
  int64_t count_in(int at, int index) const {
    return large ? reinterpret_cast<int64_t*>(words[at])[index] : reinterpret_cast<int*>(words[at])[index];
  }
  int64_t total(int counts, int length) const {
    int64_t sum = 0;
    for (int i = 0; i < length; ++i) sum += count_in(counts, i);
    return sum;
  }

  int64_t bytes(int64_t elements, int type) const { return mpi.bytes(elements, words[type]); }
  int64_t buffer(int at) const { return bytes(count(at), at + 1); }  // a count, followed by its type
  bool in_place() const { return words[0] == mpi.abi.in_place; }
  bool is_nobody(int at) const { return number(at) == mpi.abi.no_process; }
  bool is_root(int at) const {  // the communicator follows the root
    return mpi.is_inter(words[at + 1]) ? number(at) == mpi.abi.this_root
                                       : number(at) == mpi.rank(words[at + 1]);
  }
};

namespace mpi_sizes {

using In = const MpiArguments&;

inline int64_t message(In a) { return a.is_nobody(3) ? 0 : a.buffer(1); }
inline int64_t reduction(In a) { return a.buffer(2); }
inline int64_t reduce(In a) { return a.number(5) < 0 ? 0 : a.buffer(2); }
inline int64_t allgather(In a) { return a.buffer(a.in_place() ? 4 : 1); }
inline int64_t gather(In a) { return a.number(6) < 0 ? 0 : allgather(a); }
inline int64_t alltoall(In a) { return allgather(a) * a.mpi.peers(a.words[6]); }
inline int64_t to_neighbors(In a) { return a.buffer(1); }
inline int64_t reduce_scatter_block(In a) { return a.buffer(2) * a.mpi.size(a.words[5]); }
inline int64_t reduce_scatter(In a) { return a.bytes(a.total(2, a.mpi.size(a.words[5])), 3); }

inline int64_t own_part(In a, int communicator) {
  return a.in_place() ? a.bytes(a.count_in(4, a.mpi.rank(a.words[communicator])), 6) : a.buffer(1);
}

inline int64_t allgatherv(In a) { return own_part(a, 7); }
inline int64_t gatherv(In a) { return a.number(7) < 0 ? 0 : own_part(a, 8); }

inline int64_t scatter(In a) {
  return a.is_nobody(6) ? 0 : a.is_root(6) ? a.buffer(1) * a.mpi.peers(a.words[7]) : a.buffer(4);
}

inline int64_t scatterv(In a) {
  return a.is_nobody(7) ? 0 : a.is_root(7) ? a.bytes(a.total(1, a.mpi.peers(a.words[8])), 3) : a.buffer(5);
}

inline int64_t alltoallv(In a) {
  int counts = a.in_place() ? 5 : 1;
  return a.bytes(a.total(counts, a.mpi.peers(a.words[8])), counts + 2);
}

inline int64_t alltoallw(In a) {
  int counts = a.in_place() ? 5 : 1;
  int64_t sum = 0;
  for (int peer = a.mpi.peers(a.words[8]); peer-- > 0;) {
    sum += a.mpi.bytes(a.count_in(counts, peer), a.mpi.handle_at(a.words[counts + 2], peer));
  }
  return sum;
}

inline int64_t get_accumulate(In a) { return a.is_nobody(6) ? 0 : a.buffer(4); }

}  // namespace mpi_sizes

enum class MpiRole {
  kPlain,
  kCollective,      // also has the forms MPI_Ix and MPI_X_init, which add a request, and an info before it
  kReceive,         // ends with a status
  kReceiveLater,    // ends with a request
  kPrepareSend,     // ends with a persistent request
  kPrepareReceive,  // the same
  kStart,
  kStartAll,
  kFree,
  kComplete,      // request, [flag,] status
  kCompleteAny,   // count, requests, index, [flag,] status
  kCompleteAll,   // count, requests, [flag,] statuses
  kCompleteSome,  // count, requests, how many, indices, statuses
};

struct MpiSignature {
  const char* name;  // without MPI_
  int arity;
  int64_t (*size)(const MpiArguments&) = nullptr;  // what this rank puts in
  MpiRole role = MpiRole::kPlain;
};

inline constexpr MpiSignature kMpiSignatures[] = {
    {"Send", 6, mpi_sizes::message},
    {"Bsend", 6, mpi_sizes::message},
    {"Ssend", 6, mpi_sizes::message},
    {"Rsend", 6, mpi_sizes::message},
    {"Isend", 7, mpi_sizes::message},
    {"Ibsend", 7, mpi_sizes::message},
    {"Issend", 7, mpi_sizes::message},
    {"Irsend", 7, mpi_sizes::message},
    {"Recv", 7, nullptr, MpiRole::kReceive},
    {"Mrecv", 5, nullptr, MpiRole::kReceive},
    {"Irecv", 7, nullptr, MpiRole::kReceiveLater},
    {"Imrecv", 5, nullptr, MpiRole::kReceiveLater},
    {"Sendrecv", 12, mpi_sizes::message, MpiRole::kReceive},
    {"Sendrecv_replace", 9, mpi_sizes::message, MpiRole::kReceive},
    {"Isendrecv", 12},
    {"Isendrecv_replace", 9},
    {"Probe", 4},
    {"Iprobe", 5},
    {"Mprobe", 5},
    {"Improbe", 6},

    {"Send_init", 7, mpi_sizes::message, MpiRole::kPrepareSend},
    {"Bsend_init", 7, mpi_sizes::message, MpiRole::kPrepareSend},
    {"Ssend_init", 7, mpi_sizes::message, MpiRole::kPrepareSend},
    {"Rsend_init", 7, mpi_sizes::message, MpiRole::kPrepareSend},
    {"Recv_init", 7, nullptr, MpiRole::kPrepareReceive},
    {"Start", 1, nullptr, MpiRole::kStart},
    {"Startall", 2, nullptr, MpiRole::kStartAll},
    {"Request_free", 1, nullptr, MpiRole::kFree},
    {"Wait", 2, nullptr, MpiRole::kComplete},
    {"Test", 3, nullptr, MpiRole::kComplete},
    {"Waitany", 4, nullptr, MpiRole::kCompleteAny},
    {"Testany", 5, nullptr, MpiRole::kCompleteAny},
    {"Waitall", 3, nullptr, MpiRole::kCompleteAll},
    {"Testall", 4, nullptr, MpiRole::kCompleteAll},
    {"Waitsome", 5, nullptr, MpiRole::kCompleteSome},
    {"Testsome", 5, nullptr, MpiRole::kCompleteSome},

    {"Barrier", 1, nullptr, MpiRole::kCollective},
    {"Bcast", 5, mpi_sizes::message, MpiRole::kCollective},
    {"Reduce", 7, mpi_sizes::reduce, MpiRole::kCollective},
    {"Allreduce", 6, mpi_sizes::reduction, MpiRole::kCollective},
    {"Scan", 6, mpi_sizes::reduction, MpiRole::kCollective},
    {"Exscan", 6, mpi_sizes::reduction, MpiRole::kCollective},
    {"Reduce_scatter", 6, mpi_sizes::reduce_scatter, MpiRole::kCollective},
    {"Reduce_scatter_block", 6, mpi_sizes::reduce_scatter_block, MpiRole::kCollective},
    {"Gather", 8, mpi_sizes::gather, MpiRole::kCollective},
    {"Gatherv", 9, mpi_sizes::gatherv, MpiRole::kCollective},
    {"Allgather", 7, mpi_sizes::allgather, MpiRole::kCollective},
    {"Allgatherv", 8, mpi_sizes::allgatherv, MpiRole::kCollective},
    {"Scatter", 8, mpi_sizes::scatter, MpiRole::kCollective},
    {"Scatterv", 9, mpi_sizes::scatterv, MpiRole::kCollective},
    {"Alltoall", 7, mpi_sizes::alltoall, MpiRole::kCollective},
    {"Alltoallv", 9, mpi_sizes::alltoallv, MpiRole::kCollective},
    {"Alltoallw", 9, mpi_sizes::alltoallw, MpiRole::kCollective},
    {"Neighbor_allgather", 7, mpi_sizes::to_neighbors, MpiRole::kCollective},
    {"Neighbor_allgatherv", 8, mpi_sizes::to_neighbors, MpiRole::kCollective},
    {"Neighbor_alltoall", 7, nullptr, MpiRole::kCollective},
    {"Neighbor_alltoallv", 9, nullptr, MpiRole::kCollective},
    {"Neighbor_alltoallw", 9, nullptr, MpiRole::kCollective},

    {"Put", 8, mpi_sizes::message},
    {"Get", 8, mpi_sizes::message},
    {"Accumulate", 9, mpi_sizes::message},
    {"Get_accumulate", 12, mpi_sizes::get_accumulate},
    {"Rput", 9, mpi_sizes::message},
    {"Rget", 9, mpi_sizes::message},
    {"Raccumulate", 10, mpi_sizes::message},
    {"Rget_accumulate", 13, mpi_sizes::get_accumulate},
    {"Fetch_and_op", 7},
    {"Compare_and_swap", 7},
    {"Win_fence", 2},
    {"Win_start", 3},
    {"Win_complete", 1},
    {"Win_wait", 1},
    {"Win_lock", 4},
    {"Win_unlock", 2},
    {"Win_lock_all", 2},
    {"Win_unlock_all", 1},
    {"Win_flush", 2},
    {"Win_flush_all", 1},

    {"Comm_dup", 2},
    {"Comm_create", 3},
    {"Comm_split", 4},
    {"Comm_split_type", 5},
    {"Finalize", 0},
};

}  // namespace proflens
