// When gloo's collectives end, and how long the program waits for them. Found by mangled name, so a torch
// whose signatures differ is left unpatched. Nothing here takes the GIL: gloo's threads must be able to
// finish while Python destroys their process group, or exits.
#include <pthread.h>

#include <new>

#include "hooks/wrappers.h"

namespace proflens {
namespace {

struct Queued {
  SpinLock lock;
  FlatMap<std::shared_ptr<Lap>> laps;  // by the address of the work
  FlatMap<NativeCall> transfers;       // sends and receives that have not been waited for, likewise
};

Queued* queued;
PROFLENS_THREAD_LOCAL Launch* launching;
PROFLENS_THREAD_LOCAL Lap* waiting;

void (*real_enqueue)(void* group, void** work);
void (*real_finish)(void* work);
void (*real_fail)(void* work, const void* error);

void on_enqueue(void* group, void** work) {
  if (launching) {
    if (!launching->lap) launching->lap.reset(new Lap(launching->call));
    std::lock_guard guard(queued->lock);
    queued->laps[uintptr_t(*work)] = launching->lap;
  }
  real_enqueue(group, work);
}

// Comes before the waiters are woken, so that a recording that they stop has the time.
void finished(void* work) {
  std::shared_ptr<Lap> lap;
  std::lock_guard guard(queued->lock);
  queued->laps.take(uintptr_t(work), lap);
}

void on_finish(void* work) { finished(work), real_finish(work); }
void on_fail(void* work, const void* error) { finished(work), real_fail(work, error); }

// A c10::intrusive_ptr. Its destructor makes it travel through a hidden pointer, as torch's does.
struct WorkPointer {
  void* work;
  ~WorkPointer() {}
};

WorkPointer (*real_transfers[3])(void* group, void* tensors, int rank_or_tag, int tag);

// gloo queues no send or receive, and learns of its end only in a wait. So that wait is its time.
template <int kIndex>
WorkPointer on_transfer(void* group, void* tensors, int rank_or_tag, int tag) {
  WorkPointer made = real_transfers[kIndex](group, tensors, rank_or_tag, tag);
  std::lock_guard guard(queued->lock);
  NativeCall never_waited_for;  // an earlier work at this address
  queued->transfers.take(uintptr_t(made.work), never_waited_for);
  if (launching) queued->transfers[uintptr_t(made.work)] = launching->call;
  return made;
}

NativeCall take_transfer(void* work) {
  NativeCall call;
  if (!queued) return call;
  std::lock_guard guard(queued->lock);
  queued->transfers.take(uintptr_t(work), call);
  return call;
}

const NativeFunction work_wait(Family::kTorchWait, "c10d::Work::wait");
const NativeFunction gradient_wait(Family::kTorchWait, "c10d::Reducer::finalize_backward");

bool (*real_waits[3])(void* work, int64_t milliseconds);
void (*real_finalize_backward)(void* reducer);
void (*real_copy_bucket)(void* reducer, void* bucket);

template <typename Wait>
auto timed(const NativeFunction& function, Wait wait) {
  if (waiting || !is_wanted(Family::kTorchWait)) return wait();
  Lap lap{NativeCall(function)};
  Holding outermost(waiting, &lap);
  return wait();
}

template <int kIndex>
bool on_wait(void* work, int64_t milliseconds) {
  return timed(work_wait, [&] { return real_waits[kIndex](work, milliseconds); });
}

template <int kIndex>
bool on_transfer_wait(void* work, int64_t milliseconds) {
  Lap lap(take_transfer(work));
  return on_wait<kIndex>(work, milliseconds);
}

// DDP waits here for each bucket of gradients, and then copies it out, which is work.
void on_finalize_backward(void* reducer) {
  timed(gradient_wait, [&] { real_finalize_backward(reducer); });
}

void on_copy_bucket(void* reducer, void* bucket) {
  Ticks start = now();
  real_copy_bucket(reducer, bucket);
  if (waiting) waiting->leave_out(now() - start);
}

PatchSet& make_patch_set(std::initializer_list<Patch> patches) {
  auto& set = *new PatchSet;
  set.patches = patches;
  return set;
}

}  // namespace

Launch::Launch(const NativeCall& call) : call(call), outer(std::exchange(launching, this)) {}
Launch::~Launch() { launching = outer; }

size_t hook_gloo() {
  static PatchSet& ends = make_patch_set({
      make_patch("_ZN4c10d16ProcessGroupGloo9AsyncWork14finishWorkGlooEv", on_finish, real_finish),
      make_patch(
          "_ZN4c10d16ProcessGroupGloo9AsyncWork19finishWorkGlooErrorERKNSt15__exception_ptr13exception_ptrE",
          on_fail, real_fail),
  });
  static PatchSet& starts = make_patch_set({
      make_patch("_ZN4c10d16ProcessGroupGloo7enqueueEN3c1013intrusive_ptrINS0_9AsyncWorkENS1_6detail34"
                 "intrusive_target_default_null_typeIS3_EEEE",
                 on_enqueue, real_enqueue),
#define PROFLENS_TENSORS "ERSt6vectorIN2at6TensorESaIS3_EE"
      make_patch("_ZN4c10d16ProcessGroupGloo4send" PROFLENS_TENSORS "ii", on_transfer<0>, real_transfers[0]),
      make_patch("_ZN4c10d16ProcessGroupGloo4recv" PROFLENS_TENSORS "ii", on_transfer<1>, real_transfers[1]),
      make_patch("_ZN4c10d16ProcessGroupGloo13recvAnysource" PROFLENS_TENSORS "i", on_transfer<2>,
                 real_transfers[2]),
#undef PROFLENS_TENSORS
  });
  if (!queued) {
    queued = new Queued;
    pthread_atfork(nullptr, nullptr, [] { new (queued) Queued; });
  }
  ends.apply();
  if (ends.patches[0].slots) starts.apply();  // a lap that could never end must not begin
  return starts.patches[0].slots;
}

size_t hook_torch_waits() {
#define PROFLENS_WAIT "4waitENSt6chrono8durationIlSt5ratioILl1ELl1000EEEE"
  static PatchSet& waits = make_patch_set({
      make_patch("_ZN4c10d4Work" PROFLENS_WAIT, on_wait<0>, real_waits[0]),
      make_patch("_ZN4c10d16ProcessGroupGloo8SendWork" PROFLENS_WAIT, on_transfer_wait<1>, real_waits[1]),
      make_patch("_ZN4c10d16ProcessGroupGloo8RecvWork" PROFLENS_WAIT, on_transfer_wait<2>, real_waits[2]),
      make_patch("_ZN4c10d7Reducer17finalize_backwardEv", on_finalize_backward, real_finalize_backward),
      make_patch("_ZN4c10d7Reducer21finalize_bucket_denseERNS0_6BucketE", on_copy_bucket, real_copy_bucket),
  });
#undef PROFLENS_WAIT
  size_t slots = waits.apply();
  // Only gloo's are optional. Without any of the others, a time would be missing or too long.
  return waits.patches[0].slots && waits.patches[3].slots && waits.patches[4].slots ? slots : 0;
}

}  // namespace proflens
