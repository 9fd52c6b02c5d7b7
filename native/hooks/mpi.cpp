// MPI calls with their true sizes, for any ABI and without mpi.h.
//
// A receive's count is only its buffer's capacity. The size of the message is in the status, which a
// non-blocking receive gets from the wait or test that completes it; the bytes go to the call that posted it.
#include <pthread.h>

#include <cctype>
#include <new>

#include "hooks/mpi_functions.h"
#include "hooks/wrappers.h"

namespace proflens {
namespace {

struct Binding {
  MpiSignature signature;
  const NativeFunction* function;
  bool large;
  void* real;
};

constexpr size_t count_bindings() {
  size_t count = 0;
  for (const MpiSignature& signature : kMpiSignatures)
    count += signature.role == MpiRole::kCollective ? 6 : 2;
  return count;
}

Binding bindings[count_bindings()];
PROFLENS_THREAD_LOCAL bool in_mpi;  // the library may call its own public functions

struct Request {
  NativeCall posted_by;
  int64_t sends;  // at each start of a persistent one; negative if unknown
  bool receives, persistent, active;
};

// The requests whose bytes are still to come, by handle.
class Requests {
 public:
  void put(Word handle, const Request& request) {
    std::lock_guard guard(lock_);
    if (handle) known_[handle] = request;
  }

  // While no recording ran, its handle may have been freed and given to another request.
  bool take(Word handle, Request& request) {
    {
      std::lock_guard guard(lock_);
      if (!known_.take(handle, request)) return false;
    }
    return request.posted_by.is_recorded();
  }

 private:
  SpinLock lock_;
  FlatMap<Request> known_;
};

Requests* requests;

class Invocation {
 public:
  Invocation(const Binding& binding, Words<14>& words, const MpiLibrary& mpi)
      : binding_(binding), words_(words), mpi_(mpi), last_(binding.signature.arity - 1) {}

  int run() {
    switch (binding_.signature.role) {
      case MpiRole::kPlain:
      case MpiRole::kCollective: return send();
      case MpiRole::kReceive: return receive();
      case MpiRole::kReceiveLater: return remember(true, false);
      case MpiRole::kPrepareSend: return remember(false, true);
      case MpiRole::kPrepareReceive: return remember(true, true);
      case MpiRole::kStart: return start(words_[0], 1);
      case MpiRole::kStartAll: return start(words_[1], number(0));
      case MpiRole::kFree: return take_requests(words_[0], 1), forward();
      case MpiRole::kComplete: return complete(words_[0], 1, 1);
      case MpiRole::kCompleteAny: return complete(words_[1], number(0), 1);
      case MpiRole::kCompleteAll:
      case MpiRole::kCompleteSome: return complete(words_[1], number(0), number(0));
    }
    return forward();
  }

 private:
  struct Taken {
    int index;
    Word handle;
    Request request;
  };

  int number(int at) const { return int(words_[at]); }
  int output(int at, int index = 0) const { return reinterpret_cast<int*>(words_[at])[index]; }

  int forward() {
    Lap lap(call_);
    return call_with<int>(binding_.real, words_);
  }

  int64_t sent() const {
    auto size = binding_.signature.size;
    return size ? size({mpi_, words_, binding_.large}) : -1;
  }

  int send() {
    int error = forward();
    if (!error) call_.add(Quantity::kBytes, sent());
    return error;
  }

  int receive() {
    Word status[8];
    if (words_[last_] == mpi_.abi.status_ignore) words_[last_] = Word(status);
    int error = forward();
    if (!error) call_.add(Quantity::kBytes, std::max<int64_t>(sent(), 0) + mpi_.received(words_[last_]));
    return error;
  }

  int remember(bool receives, bool persistent) {
    int error = forward();
    if (!error)
      requests->put(mpi_.handle_at(words_[last_], 0), {call_, sent(), receives, persistent, !persistent});
    return error;
  }

  // They are out of the table during the call, because another thread may get a handle that it frees.
  std::vector<Taken> take_requests(Word handles, int count) {
    std::vector<Taken> taken;
    for (int index = 0; handles && index < count; ++index) {
      Taken next{index, mpi_.handle_at(handles, index)};
      if (requests->take(next.handle, next.request)) taken.push_back(next);
    }
    return taken;
  }

  int start(Word handles, int count) {
    std::vector<Taken> taken = take_requests(handles, count);
    int error = forward();
    for (auto& [index, handle, request] : taken) {
      if (!error) call_.add(Quantity::kBytes, request.sends);
      request.posted_by = call_;
      request.active = !error;
      requests->put(mpi_.handle_at(handles, index), request);  // Open MPI may have replaced it
    }
    return error;
  }

  int complete(Word handles, int count, int statuses) {
    std::vector<Taken> taken = take_requests(handles, count);
    std::vector<Word> own_statuses;
    if (!taken.empty() && words_[last_] == mpi_.abi.status_ignore) {
      own_statuses.resize(statuses * mpi_.abi.status_size / sizeof(Word) + 1);
      words_[last_] = Word(own_statuses.data());
    }
    int error = forward();
    for (auto& [index, handle, request] : taken) {
      if (int status = error ? -1 : status_of(index); status >= 0) {
        if (request.active && request.receives) {
          request.posted_by.add(Quantity::kBytes,
                                mpi_.received(words_[last_] + status * mpi_.abi.status_size));
        }
        request.active = false;
      }
      if (mpi_.handle_at(handles, index) == handle) requests->put(handle, request);  // else it was freed
    }
    return error;
  }

  // Which of the statuses belongs to a request; -1 if it has not completed.
  int status_of(int index) const {
    MpiRole role = binding_.signature.role;
    if (role == MpiRole::kCompleteSome) {
      for (int i = 0; i < output(2); ++i) {
        if (output(3, i) == index) return i;
      }
      return -1;
    }
    bool tests = *binding_.signature.name == 'T';
    if (tests && !output(last_ - 1)) return -1;
    if (role == MpiRole::kCompleteAny) return output(2) == index ? 0 : -1;
    return index;
  }

  const Binding& binding_;
  Words<14>& words_;
  const MpiLibrary& mpi_;
  const int last_;
  const NativeCall call_{*binding_.function};
};

int on_call(size_t index, Word first, va_list rest) {
  const Binding& binding = bindings[index];
  Words<14> words{first};
  read_words(rest, &words[1], binding.signature.arity - 1);
  if (in_mpi || !is_wanted(Family::kMpi)) return call_with<int>(binding.real, words);
  Holding outermost(in_mpi, true);
  if (const MpiLibrary* mpi = MpiLibrary::loaded()) return Invocation(binding, words, *mpi).run();
  Lap lap{NativeCall(*binding.function)};
  return call_with<int>(binding.real, words);
}

PatchSet& make_patches() {
  auto& set = *new PatchSet;
  auto wrappers = numbered_wrappers<on_call>(std::make_index_sequence<count_bindings()>());
  // mpi4py calls the large-count form where the library has one. Both count under the usual name.
  auto bind = [&](const Text& name, const MpiSignature& signature) {
    auto* function = new NativeFunction(Family::kMpi, name);
    for (bool large : {false, true}) {
      size_t index = set.patches.size();
      bindings[index] = {signature, function, large};
      const Text& symbol = large ? *new Text(name + "_c") : function->name;
      set.patches.push_back({symbol.c_str(), wrappers[index], &bindings[index].real});
    }
  };
  for (const MpiSignature& signature : kMpiSignatures) {
    auto [name, arity, size, role] = signature;
    bind(Text("MPI_") + name, signature);
    if (role != MpiRole::kCollective) continue;
    bind(Text("MPI_I") + char(tolower(*name)) + (name + 1), {name, arity + 1, size});
    bind(Text("MPI_") + name + "_init", {name, arity + 2, size, MpiRole::kPrepareSend});
  }
  requests = new Requests;
  pthread_atfork(nullptr, nullptr, [] { new (requests) Requests; });
  return set;
}

}  // namespace

size_t hook_mpi() {
  static PatchSet& patches = make_patches();
  return patches.apply();
}

}  // namespace proflens
