// NCCL's calls only put work on a stream, so they have counts and bytes but no time.
#include <iterator>

#include "hooks/words.h"
#include "hooks/wrappers.h"

namespace proflens {
namespace {

enum class Parts { kOne, kOnePerRank, kOnePerRankOnRoot };

struct Signature {
  const char* name;
  int arity;  // the last two are the communicator and the stream; a root comes before them
  int count;  // the position of the number of elements, which their type follows
  Parts parts = Parts::kOne;
};

constexpr Signature kSignatures[] = {
    {"ncclAllReduce", 7, 2},
    {"ncclBroadcast", 7, 2},
    {"ncclBcast", 6, 1},
    {"ncclReduce", 8, 2},
    {"ncclAllGather", 6, 2},
    {"ncclGather", 7, 2},
    {"ncclScatter", 7, 2, Parts::kOnePerRankOnRoot},
    {"ncclReduceScatter", 7, 2, Parts::kOnePerRank},
    {"ncclAlltoAll", 6, 2, Parts::kOnePerRank},
    {"ncclAllToAll", 6, 2, Parts::kOnePerRank},  // as ROCm spells it
    {"ncclSend", 6, 1},
    {"ncclRecv", 6, 1},
};
constexpr size_t kCount = std::size(kSignatures);
constexpr int64_t kElementSizes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};  // by ncclDataType_t

void* real[kCount];
const NativeFunction* functions[kCount];
PROFLENS_THREAD_LOCAL bool in_nccl;  // one of its functions may be built on others

int ask(void* query, Word communicator) {
  int answer;
  return query && call(query, communicator, &answer) == 0 ? answer : -1;
}

int64_t bytes_of(const Signature& signature, const Words<8>& arguments) {
  static void* const size_of = find_definition("ncclCommCount");
  static void* const rank_in = find_definition("ncclCommUserRank");
  auto type = unsigned(arguments[signature.count + 1]);
  if (type >= std::size(kElementSizes)) return -1;
  int64_t part = arguments[signature.count] * kElementSizes[type];
  Word communicator = arguments[signature.arity - 2];
  if (signature.parts == Parts::kOne) return part;
  if (signature.parts == Parts::kOnePerRankOnRoot) {
    int rank = ask(rank_in, communicator);
    if (rank != int(arguments[signature.arity - 3])) return rank < 0 ? -1 : part;
  }
  return part * ask(size_of, communicator);
}

int on_call(size_t index, Word first, va_list rest) {
  constexpr int kSuccess = 0, kInProgress = 7;
  Words<8> arguments{first};
  read_words(rest, &arguments[1], kSignatures[index].arity - 1);
  if (in_nccl || !is_wanted(Family::kNccl)) return call_with<int>(real[index], arguments);
  Holding outermost(in_nccl, true);
  NativeCall recorded(*functions[index]);
  // Beforehand: a non-blocking communicator refuses every question, with a warning, until its call is done.
  int64_t bytes = bytes_of(kSignatures[index], arguments);
  int result = call_with<int>(real[index], arguments);
  if (result == kSuccess || result == kInProgress) recorded.add(Quantity::kBytes, bytes);
  return result;
}

PatchSet& make_patches() {
  auto& set = *new PatchSet;
  auto wrappers = numbered_wrappers<on_call>(std::make_index_sequence<kCount>());
  for (size_t i = 0; i < kCount; ++i) {
    functions[i] = new NativeFunction(Family::kNccl, kSignatures[i].name);
    set.patches.push_back({kSignatures[i].name, wrappers[i], &real[i]});
  }
  return set;
}

}  // namespace

size_t hook_nccl() {
  static PatchSet& patches = make_patches();
  return patches.apply();
}

}  // namespace proflens
