// Before each operator, torch asks which profilers' callbacks to run around it. Ours are added to the answer.
//
// So nothing is registered with torch: no lock of its own is taken that a fork could strand, its profiler
// is undisturbed, and a call that we do not time costs a few nanoseconds. The structures below are not fixed
// by any mangled name, so each is checked against torch's own before it is relied on.
#include "hooks/torch_operators.h"

#include <unistd.h>

#include <cstring>
#include <new>

#include "hooks/allocators.h"
#include "platform/patcher.h"
#include "platform/process_memory.h"
#include "profile/operator_profile.h"

namespace proflens {
namespace {

enum Scope : uint8_t { kOperator = 0, kAutogradNode = 1 };  // at::RecordScope

// A std::unique_ptr. Its destructor makes it travel through a hidden pointer, as torch's does.
struct NoContext {
  void* pointer = nullptr;
  ~NoContext() {}
};

struct CallbackPair {
  NoContext (*start)(const char* record);
  void (*end)(const char* record, void* context);
};

// std::optional<at::StepCallbacks>
struct Callbacks {
  CallbackPair* pairs;
  uint32_t size, capacity;
  CallbackPair inline_pairs[4];
  uint64_t thread;
  uint8_t scope;
  bool needs_inputs, needs_outputs, needs_ids;
  alignas(8) bool has_value;

  Callbacks(const Callbacks&) = delete;
  ~Callbacks() {}
};

// at::RecordFunctionCallback, and zeros for whatever a later torch adds.
struct Registration {
  CallbackPair pair;
  double probability = 1;
  bool rest[104] = {};
};

struct Value {  // c10::IValue
  uintptr_t payload;
  uint32_t tag;
};

// In bytes from the start of an at::RecordFunction, or of a c10::TensorImpl.
struct Layout {
  size_t inputs = 0, outputs = 0;
  size_t sizes = 0, dtype = 0, keys = 0;
  uint32_t tensor_tag = 0;
  uint64_t python_key = 0;
};

constexpr size_t kInlineSizes = 5;  // torch keeps any more elsewhere

Layout layout;
bool is_understood = false;
Callbacks (*real_callbacks)(uint8_t scope);
uint64_t (*thread_number)();
const char* (*name_of)(const char* record);
size_t (*count_inputs)(const char* record);

template <typename Field>
Field field(const void* start, size_t offset) {
  Field value;
  memcpy(&value, static_cast<const char*>(start) + offset, sizeof value);
  return value;
}

class RecordedCall final : public OperatorCall {
 public:
  explicit RecordedCall(const char* record) : record_(record) {}

  const void* identity() const override { return record_; }
  const char* name() const override { return name_of(record_); }
  size_t inputs() const override {
    if (inputs_ == SIZE_MAX) inputs_ = std::min(values(), count_inputs(record_));
    return inputs_;
  }
  TensorView input(size_t index) const override {
    return index < inputs() ? view_of(value(index)) : TensorView();
  }
  bool flag(size_t index) const override { return index < inputs() && uint8_t(value(index).payload); }
  TensorView output() const override {
    auto *begin = field<const Value*>(record_, layout.outputs),
         *end = field<const Value*>(record_, layout.outputs + 8);
    return begin == end ? TensorView() : view_of(end[-1]);
  }

 private:
  // TorchScript hands over its whole stack, with the call's own arguments last.
  size_t values() const { return field<size_t>(record_, layout.inputs + 8); }
  const Value& value(size_t index) const {
    return field<const Value*>(record_, layout.inputs)[values() - inputs() + index];
  }

  static TensorView view_of(const Value& value) {
    if (value.tag != layout.tensor_tag) return {};
    auto* tensor = reinterpret_cast<const char*>(value.payload);
    const char* dtype = dtype_name(field<uint16_t>(tensor, layout.dtype));
    if (!dtype) return {};
    size_t dimensions = field<size_t>(tensor, layout.sizes - 8);
    auto* sizes = dimensions <= kInlineSizes ? reinterpret_cast<const int64_t*>(tensor + layout.sizes)
                                             : field<const int64_t*>(tensor, layout.sizes);
    return {sizes, dimensions, dtype, bool(field<uint64_t>(tensor, layout.keys) & layout.python_key)};
  }

  const char* const record_;
  mutable size_t inputs_ = SIZE_MAX;
};

template <typename Visit>
PROFLENS_INLINE void each_profile(Visit visit) {
  collector.sees_operators.each([&](int slot) __attribute__((always_inline)) {
    if (ThreadOperators* own = OperatorProfile::of_thread(slot)) visit(*own);
  });
}

NoContext on_start(const char* record) {
  RecordedCall call(record);
  each_profile([&](ThreadOperators& own) { own.begin(call); });
  return {};
}

void on_end(const char* record, void*) {
  RecordedCall call(record);
  each_profile([&](ThreadOperators& own) { own.end(call); });
}

void add(Callbacks& callbacks, uint8_t scope, CallbackPair pair, unsigned needs) {
  if (!callbacks.has_value) {
    callbacks.pairs = callbacks.inline_pairs;
    callbacks.size = 0, callbacks.capacity = std::size(callbacks.inline_pairs);
    callbacks.thread = thread_number(), callbacks.scope = scope;
    callbacks.needs_inputs = callbacks.needs_outputs = callbacks.needs_ids = false;
    callbacks.has_value = true;
  }
  if (callbacks.size == callbacks.capacity) return;
  callbacks.pairs[callbacks.size++] = pair;
  callbacks.needs_inputs |= bool(needs & kInputs);
  callbacks.needs_outputs |= bool(needs & kOutput);
}

// What the trial's callbacks find.
struct Findings {
  OperatorTrial::Known known;
  Layout layout;
  bool was_called = false;
};

PROFLENS_THREAD_LOCAL Findings* trial;

// The first offset, in words from `from`, at which `matches` holds; or 0.
template <typename Matches>
size_t search(size_t from, size_t to, Matches matches) {
  for (size_t offset = from; offset < to; offset += 8) {
    if (matches(offset)) return offset;
  }
  return 0;
}

constexpr size_t kFurthest = 512;  // bytes into a structure

NoContext on_trial_start(const char* record) {
  if (strcmp(name_of(record), "aten::copy_") != 0) return {};
  ProcessMemory memory(getpid());
  trial->was_called = true;
  trial->layout.inputs = search(8, kFurthest, [&](size_t offset) {
    Value values[3];
    if (memory.word(uintptr_t(record + offset + 8)) != std::size(values)) return false;
    if (!memory.read(memory.word(uintptr_t(record + offset)), values)) return false;
    trial->layout.tensor_tag = values[0].tag;
    return values[0].payload == trial->known.target && values[1].payload == trial->known.source &&
           values[1].tag == values[0].tag && values[2].tag != values[0].tag && count_inputs(record) == 3;
  });
  return {};
}

void on_trial_end(const char* record, void*) {
  if (strcmp(name_of(record), "aten::copy_") != 0) return;
  ProcessMemory memory(getpid());
  trial->layout.outputs = search(8, kFurthest, [&](size_t offset) {
    uintptr_t begin = memory.word(uintptr_t(record + offset));
    return memory.word(uintptr_t(record + offset + 8)) == begin + sizeof(Value) &&
           memory.word(begin) == trial->known.target;
  });
}

// The answer is built in the caller's own place, since it points into itself.
struct Answer {
  PROFLENS_INLINE Answer(uint8_t scope, const void* site) : callbacks(real_callbacks(scope)) {
    if (PROFLENS_UNLIKELY(trial)) {
      if (callbacks.has_value) callbacks.size = 0;
      add(callbacks, scope, {on_trial_start, on_trial_end}, kInputs | kOutput);
    } else if (collector.sees_operators && scope <= kAutogradNode && !locals.untracked && !locals.muted) {
      unsigned needs = 0;
      each_profile([&](ThreadOperators& own) __attribute__((always_inline)) {
        needs |= own.announce(site, scope == kAutogradNode);
      });
      if (PROFLENS_UNLIKELY(needs)) add(callbacks, scope, {on_start, on_end}, needs);
    }
  }

  Callbacks callbacks;
};

Answer on_callbacks(uint8_t scope) { return Answer(scope, __builtin_return_address(0)); }

constexpr const char* kCallbacksSymbol = "_ZN2at27getStepCallbacksUnlessEmptyENS_11RecordScopeE";

template <typename Function>
bool find(Function*& function, const char* symbol) {
  return (function = reinterpret_cast<Function*>(find_definition(symbol)));
}

// Registers a callback in torch's own way, for as long as it takes to look at the answer.
bool answers_as_expected() {
  uint64_t (*add_callback)(Registration);
  void (*remove_callback)(uint64_t);
  Callbacks (*ask)(uint8_t);
  if (!find(add_callback, "_ZN2at22addThreadLocalCallbackENS_22RecordFunctionCallbackE") ||
      !find(remove_callback, "_ZN2at14removeCallbackEm") || !find(ask, kCallbacksSymbol))
    return false;
  constexpr size_t kScopes = 10;
  constexpr unsigned char kUntouched = 0xa5;
  Registration registration{{on_start, on_end}};
  registration.rest[kAutogradNode] = registration.rest[kScopes] = registration.rest[kScopes + 1] = true;
  alignas(Callbacks) unsigned char room[4 * sizeof(Callbacks)];
  memset(room, kUntouched, sizeof room);
  try {
    uint64_t handle = add_callback(registration);
    new (room) Callbacks(ask(kAutogradNode));
    remove_callback(handle);
  } catch (...) {
    return false;
  }
  auto byte = [&](size_t offset) { return room[offset]; };
  const Callbacks& answer = *std::launder(reinterpret_cast<Callbacks*>(room));
  return std::all_of(room + sizeof answer, std::end(room), [](unsigned char b) { return b == kUntouched; }) &&
         byte(offsetof(Callbacks, has_value)) == 1 && byte(offsetof(Callbacks, needs_inputs)) == 1 &&
         byte(offsetof(Callbacks, needs_outputs)) == 1 && answer.pairs == answer.inline_pairs &&
         answer.capacity == std::size(answer.inline_pairs) && answer.size <= answer.capacity &&
         answer.thread == thread_number() && answer.scope == kAutogradNode &&
         std::any_of(answer.pairs, answer.pairs + answer.size,
                     [](const CallbackPair& pair) { return pair.start == on_start && pair.end == on_end; });
}

const char* install() {
  bool has_functions = find(thread_number, "_ZN2at14RecordFunction15currentThreadIdEv") &&
                       find(name_of, "_ZNK2at14RecordFunction4nameEv") &&
                       find(count_inputs, "_ZNK2at14RecordFunction10num_inputsEv");
  if (!has_functions || !answers_as_expected()) return "it calls its profilers in an unknown way";
  static Patch patch{kCallbacksSymbol, reinterpret_cast<void*>(on_callbacks),
                     reinterpret_cast<void**>(&real_callbacks), true};
  add_patches(&patch, 1);
  return nullptr;
}

bool find_tensor_layout(const OperatorTrial::Known& known, Layout& found) {
  constexpr uint16_t kInt16 = 2, kFloat64 = 7;
  ProcessMemory memory(getpid());
  auto word = [&](size_t offset) { return memory.word(known.target + offset); };
  found.sizes = search(8, kFurthest,
                       [&](size_t at) { return word(at - 8) == 2 && word(at) == 11 && word(at + 8) == 13; });
  found.dtype = search(found.sizes + 8, kFurthest, [&](size_t at) {
    return word(at - 8) == 11 * 13 && uint16_t(word(at)) == kInt16 &&
           uint16_t(memory.word(known.source + at)) == kFloat64;
  });
  found.keys = search(found.dtype, kFurthest, [&](size_t at) { return word(at) == known.keys; });
  found.python_key = known.python_key;
  return found.sizes && found.dtype && found.keys;
}

}  // namespace

OperatorTrial::OperatorTrial(const Known& known) {
  static const char* fault = install();
  if (!(fault_ = fault)) trial = new Findings{known};
}

OperatorTrial::~OperatorTrial() { delete std::exchange(trial, nullptr); }

const char* OperatorTrial::finish() {
  if (fault_) return fault_;
  Layout& found = trial->layout;
  if (!trial->was_called) return "an operator passed unseen";
  if (!found.inputs || !found.outputs) return "an operator's arguments cannot be found";
  if (!find_tensor_layout(trial->known, found)) return "a tensor's shape cannot be found";
  if (!std::exchange(is_understood, true)) layout = found;  // other threads read it from here on
  return nullptr;
}

}  // namespace proflens
