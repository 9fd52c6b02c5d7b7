// Parallel regions of GCC's and LLVM's runtimes. A region's body is swapped for one that times each thread.
//
// Time in a barrier, or in the runtime's part of a reduction, is not busy, and neither are tasks that run
// there. Time at a lock, a `taskwait` or GCC's `copyprivate` is.
#include <iterator>

#include "hooks/words.h"
#include "hooks/wrappers.h"

// __kmpc_fork_call takes a word for each variable that a region shares. A call with more than our wrapper
// can forward, which is kMostShared, goes straight to the runtime.
extern "C" {
void* proflens_real_kmpc_fork;
void proflens_kmpc_fork();
__attribute__((used)) void proflens_on_kmpc_fork(void* location, int count, void* body, ...);
}

// clang-format off
asm(".pushsection .text\n.p2align 4\n.globl proflens_kmpc_fork\n.hidden proflens_kmpc_fork\n"
    ".type proflens_kmpc_fork, %function\nproflens_kmpc_fork:\n"
#ifdef __x86_64__
    "endbr64\n cmp $64, %esi\n jle proflens_on_kmpc_fork\n jmp *proflens_real_kmpc_fork(%rip)\n"
#else
    "hint 34\n cmp w1, 64\n b.gt 1f\n b proflens_on_kmpc_fork\n"
    "1: adrp x16, proflens_real_kmpc_fork\n ldr x16, [x16, :lo12:proflens_real_kmpc_fork]\n br x16\n"
#endif
    ".size proflens_kmpc_fork, . - proflens_kmpc_fork\n.popsection");
// clang-format on

namespace proflens {
namespace {

constexpr size_t kMostShared = 64;

const NativeFunction parallel(Family::kOpenMp, "omp parallel");

// Set while this thread runs a recorded region's body, to its time in barriers. Inner regions are part of it.
PROFLENS_THREAD_LOCAL Ticks* idle;

bool records_regions() { return !idle && is_wanted(Family::kOpenMp); }

class Region {
 public:
  ~Region() {
    if (!threads_) return;
    call_.add(Quantity::kThreads, threads_);
    call_.add(Quantity::kImbalance, longest_ - busy_ / threads_);
  }

  template <typename Body>
  void take_part(Body body) {
    Ticks waited = 0, start = now();
    Holding inside(idle, &waited);
    body();
    Ticks busy = now() - start - waited;
    threads_ += 1;
    busy_ += busy;
    raise_maximum(longest_, busy);
  }

 private:
  const NativeCall call_{parallel};
  Lap lap_{call_};
  Ticks outside_body_ = 0;
  Holding<Ticks*> outermost_{idle, &outside_body_};  // tasks may run after the body, and start regions
  std::atomic<int64_t> threads_{0}, busy_{0}, longest_{0};
};

struct GompBody {
  Word reductions;  // GOMP_parallel_reductions looks for them in the first word of the body's data
  void (*function)(void*);
  void* data;
  Region region;

  static void run(GompBody* body) {
    body->region.take_part([&] { body->function(body->data); });
  }
};

struct KmpcBody {
  void* function;
  const Words<kMostShared>& shared;
  Region region;

  static void run(int* global_thread, int* team_thread, KmpcBody* body) {
    body->region.take_part(
        [&] { call_with<void>(body->function, body->shared, global_thread, team_thread); });
  }
};

enum class Kind { kRegion, kRegionWithReductions, kBarrier };

struct Signature {
  const char* name;
  int arity;
  Kind kind = Kind::kRegion;
};

constexpr Signature kSignatures[] = {
    {"GOMP_parallel", 4},
    {"GOMP_parallel_reductions", 4, Kind::kRegionWithReductions},
    {"GOMP_parallel_sections", 5},
    {"GOMP_parallel_loop_static", 8},
    {"GOMP_parallel_loop_dynamic", 8},
    {"GOMP_parallel_loop_guided", 8},
    {"GOMP_parallel_loop_nonmonotonic_dynamic", 8},
    {"GOMP_parallel_loop_nonmonotonic_guided", 8},
    {"GOMP_parallel_loop_runtime", 7},
    {"GOMP_parallel_loop_nonmonotonic_runtime", 7},
    {"GOMP_parallel_loop_maybe_nonmonotonic_runtime", 7},
    {"GOMP_barrier", 0, Kind::kBarrier},
    {"GOMP_loop_end", 0, Kind::kBarrier},
    {"GOMP_sections_end", 0, Kind::kBarrier},
    {"GOMP_barrier_cancel", 0, Kind::kBarrier},
    {"GOMP_loop_end_cancel", 0, Kind::kBarrier},
    {"GOMP_sections_end_cancel", 0, Kind::kBarrier},
    {"__kmpc_barrier", 2, Kind::kBarrier},
    {"__kmpc_cancel_barrier", 2, Kind::kBarrier},
    {"__kmpc_copyprivate", 6, Kind::kBarrier},
    {"__kmpc_reduce", 7, Kind::kBarrier},
    {"__kmpc_reduce_nowait", 7, Kind::kBarrier},  // a large team does wait in it
    {"__kmpc_end_reduce", 3, Kind::kBarrier},
};

// Wheels bring renamed copies of libgomp, and a library must keep the one that it was linked with.
constexpr size_t kRuntimes = 6, kCount = kRuntimes * std::size(kSignatures);

void* real[kCount];

int on_call(size_t index, Word first, va_list rest) {
  const Signature& signature = kSignatures[index / kRuntimes];
  Words<8> arguments{first};
  read_words(rest, &arguments[1], signature.arity - 1);
  if (signature.kind == Kind::kBarrier) {
    Ticks* waited = idle;
    Ticks start = waited ? now() : 0, before = waited ? *waited : 0;
    int result = call_with<int>(real[index], arguments);
    if (waited) *waited = before + now() - start;
    return result;
  }
  if (!records_regions()) return call_with<int>(real[index], arguments);
  auto* data = reinterpret_cast<Word*>(arguments[1]);
  GompBody body{signature.kind == Kind::kRegionWithReductions ? *data : 0,
                reinterpret_cast<void (*)(void*)>(first), data};
  arguments[0] = Word(GompBody::run);
  arguments[1] = Word(&body);
  return call_with<int>(real[index], arguments);
}

PatchSet& make_patches() {
  auto& set = *new PatchSet;
  auto wrappers = numbered_wrappers<on_call>(std::make_index_sequence<kCount>());
  for (size_t i = 0; i < kCount; ++i) {
    set.patches.push_back({kSignatures[i / kRuntimes].name, wrappers[i], &real[i]});
    set.patches.back().rival = i % kRuntimes;
  }
  set.patches.push_back(
      {"__kmpc_fork_call", reinterpret_cast<void*>(proflens_kmpc_fork), &proflens_real_kmpc_fork});
  set.patches.back().rival = 0;
  return set;
}

}  // namespace

size_t hook_openmp() {
  static PatchSet& patches = make_patches();
  return patches.apply();
}

}  // namespace proflens

void proflens_on_kmpc_fork(void* location, int count, void* function, ...) {
  using namespace proflens;
  Words<kMostShared> shared{};
  va_list rest;
  va_start(rest, function);
  read_words(rest, shared.data(), count);
  va_end(rest);
  if (!records_regions()) return call_with<void>(proflens_real_kmpc_fork, shared, location, count, function);
  KmpcBody body{function, shared};
  call(proflens_real_kmpc_fork, location, 1, KmpcBody::run, &body);
}
