// Reading a thread's frames while it goes on running.
//
// The pointer to the innermost frame is read a microsecond before the frames are. By then that call may have
// returned, and its remains would seem to hang under whatever runs now. Such remains point at a return
// instruction. Dropping them would charge short functions to their callers, so the frames are read again
// until a live one is in that place: the pointer alone decides the depth, and it is a fair sample.
#include <algorithm>

#include "cpython/python_reader.h"
#include "cpython/safe_point.h"

namespace proflens {
namespace {

constexpr int kRereadings = 8, kFreshStarts = 3;
constexpr size_t kPage = 4096;

#if PY_MINOR_VERSION >= 14
uintptr_t address_in(_PyStackRef slot) { return slot.bits & 2 ? 0 : slot.bits & ~uintptr_t{1}; }
#else
uintptr_t address_in(const void* slot) { return uintptr_t(slot); }
#endif

bool holds(const _PyStackChunk* chunk, uintptr_t address) {
  return address - uintptr_t(chunk) <= chunk->size - offsetof(_PyInterpreterFrame, localsplus);
}

// A running generator or coroutine has its frame inside itself, beside an entry of the thread's chain of
// handled exceptions. Asked from the innermost frame outwards, this goes through that chain once.
bool is_of_running_generator(uintptr_t frame, const _PyErr_StackItem*& chain) {
  uintptr_t entry = frame - offsetof(PyGenObject, gi_iframe) + offsetof(PyGenObject, gi_exc_state);
  for (const _PyErr_StackItem* item = chain; item; item = item->previous_item) {
    if (uintptr_t(item) == entry) return chain = item, true;
  }
  return false;
}

// The highest address on this thread's C stack at which an entry marker has been found.
PROFLENS_THREAD_LOCAL uintptr_t highest_marker;

}  // namespace

RawFrame PythonReader::raw_frame(uintptr_t address, const _PyInterpreterFrame& frame) {
#if PY_MINOR_VERSION >= 13
  RawFrame raw{address, address_in(frame.f_executable), uintptr_t(frame.instr_ptr)};
#else
  RawFrame raw{address, uintptr_t(frame.f_code), uintptr_t(frame.prev_instr)};
#endif
  raw.globals = uintptr_t(frame.f_globals);
#if PY_MINOR_VERSION >= 12
  raw.function = address_in(frame.f_funcobj);
#else
  raw.function = uintptr_t(frame.f_func);
#endif
  raw.first_local = address_in(frame.localsplus[0]);
  return raw;
}

#ifdef Py_GIL_DISABLED

// What is torn gives an instruction outside the code, which `code_of` refuses.
RawFrame PythonReader::freshly_placed_frame(uintptr_t address, const _PyInterpreterFrame& frame) const {
  RawFrame raw = raw_frame(address, frame);
  if (frame.tlbc_index <= 0) return raw;
  const ProcessMemory& memory = is_readable() ? memory_ : static_memory_;  // as in `code_of`
  uintptr_t copies = memory.word(PROFLENS_FIELD(raw.code, PyCodeObject, co_tlbc));
  uintptr_t copy = memory.word(PROFLENS_FIELD(copies, _PyCodeArray, entries) + 8 * size_t(frame.tlbc_index));
  raw.instruction += PROFLENS_FIELD(raw.code, PyCodeObject, co_code_adaptive) - copy;
  return raw;
}

RawFrame PythonReader::placed_frame(uintptr_t address, const _PyInterpreterFrame& frame) {
  constexpr size_t kMostCopies = 100'000;
  RawFrame raw = raw_frame(address, frame);
  const Code* code =
      frame.tlbc_index <= 0
          ? nullptr
          : code_of({address, raw.code, PROFLENS_FIELD(raw.code, PyCodeObject, co_code_adaptive)});
  if (!code) return raw;
  if (copy_distances_.size() >= kMostCopies) copy_distances_ = {};
  uintptr_t& distance = copy_distances_[code->serial << 24 ^ frame.tlbc_index];
  // An ended thread's copy can be freed, and its index go to a new one.
  if (raw.instruction - distance - code->instructions >= 2 * code->returns.size())
    distance = raw.instruction - freshly_placed_frame(address, frame).instruction;
  raw.instruction -= distance;
  return raw;
}

#else

RawFrame PythonReader::freshly_placed_frame(uintptr_t address, const _PyInterpreterFrame& frame) const {
  return raw_frame(address, frame);
}

RawFrame PythonReader::placed_frame(uintptr_t address, const _PyInterpreterFrame& frame) {
  return raw_frame(address, frame);
}

#endif

// From 3.12 on, a frame on the C stack marks where C code has entered the interpreter.
bool PythonReader::is_entry_marker(const _PyInterpreterFrame& frame) {
  return PROFLENS_MONITORING && frame.owner > FRAME_OWNED_BY_FRAME_OBJECT && frame.owner <= 4;
}

uintptr_t PythonReader::innermost_frame(const PyThreadState& state) const {
#if PY_MINOR_VERSION >= 13
  return uintptr_t(state.current_frame);
#else
  return memory_.word(PROFLENS_FIELD(state.cframe, _PyCFrame, current_frame));
#endif
}

// Callers mostly lie just below their callees, so one copy holds many frames, all as of one moment.
bool PythonReader::copy_frame(uintptr_t address, const PyThreadState& state, _PyInterpreterFrame& frame) {
  uintptr_t chunk = uintptr_t(state.datastack_chunk), end = address + sizeof frame;
  if (end < address) return false;  // a torn pointer, such as -8, would seem to lie in the last copy
  bool in_chunk = address >= chunk && end <= uintptr_t(state.datastack_limit);
  Window& window = in_chunk ? chunk_ : page_;
  if (address < window.start || end > window.start + window.size) {
    window.start = in_chunk ? std::max(chunk, end - sizeof window.bytes) : address & -kPage;
    window.size = (in_chunk ? end : std::max(end, window.start + kPage)) - window.start;
    if (!memory_.read(window.start, window.bytes, window.size)) {
      // A frame without variables can end where the mapping does.
      window.size = 0;
      frame = {};
      return memory_.read(address, &frame, offsetof(_PyInterpreterFrame, localsplus));
    }
  }
  memcpy(&frame, window.bytes + (address - window.start), sizeof frame);
  return true;
}

// A generator's frame lies apart from its caller's, so the two are copied at different moments. It is read
// once more, between many readings of the caller, which must be the same call in all of them.
bool PythonReader::is_called_by(const RawFrame& generator, const RawFrame& caller) const {
  constexpr size_t kCount = ProcessMemory::kMostPieces, kMiddle = kCount / 2;
  _PyInterpreterFrame frames[kCount] = {};
  ProcessMemory::Piece pieces[kCount];
  for (size_t i = 0; i < kCount; ++i)
    pieces[i] = {(i == kMiddle ? generator : caller).address, &frames[i],
                 offsetof(_PyInterpreterFrame, localsplus)};
  if (!memory_.read(pieces, kCount) || !frames[kMiddle].previous) return false;
  for (size_t i = 0; i < kCount; ++i) {
    if (raw_frame(0, frames[i]).code != (i == kMiddle ? generator : caller).code) return false;
  }
  return true;
}

PythonReader::Walk PythonReader::walk(uintptr_t address, const PyThreadState& state, bool is_last_try,
                                      bool trust_returns, PythonStack& stack) {
  chunk_.size = page_.size = 0;
  stack.frames.clear();
  _PyInterpreterFrame frame{};
  bool callee_is_generator = false;
  uintptr_t callee_in_chunk = 0;
  for (size_t steps = 0; address && stack.frames.size() < PythonStack::kMostFrames;
       address = uintptr_t(frame.previous)) {
    if (address % 8 || ++steps > 3 * PythonStack::kMostFrames || !copy_frame(address, state, frame))
      return Walk::kTorn;
    if (is_entry_marker(frame)) continue;
    RawFrame raw = placed_frame(address, frame);
    if (!raw.function || raw.function == at_(Py_None)) {  // the shim below a warmed-up __init__
      callee_in_chunk = 0;
      continue;
    }
    const Code* code = code_of(raw);
    if (!code) return Walk::kHasReturned;
    ptrdiff_t offset = raw.instruction - code->instructions;
    if (offset >= 0 && code->returns[offset / 2] && !trust_returns) return Walk::kHasReturned;
    bool is_generator = frame.owner == FRAME_OWNED_BY_GENERATOR;
    if (callee_is_generator && !is_generator && !is_called_by(stack.frames.back(), raw))
      return Walk::kHasReturned;
    if (!is_generator) {
      // A stale entry marker would skip frames. A gap is also real while a finalizer runs, so it is let
      // through in the end.
      bool has_gap = callee_in_chunk > address + code->frame_size && address >= chunk_.start;
      if (PROFLENS_MONITORING && has_gap && !is_last_try) return Walk::kHasReturned;
      callee_in_chunk = address - chunk_.start < chunk_.size ? address : 0;
    }
    if (offset < code->first_offset && !is_generator) continue;
    stack.frames.push_back(raw);
    callee_is_generator = is_generator;
  }
  // A generator that has yielded has no caller any more.
  if (!address && frame.owner == FRAME_OWNED_BY_GENERATOR && !trust_returns) return Walk::kHasReturned;
  stack.is_cut = address;
  std::reverse(stack.frames.begin(), stack.frames.end());
  return Walk::kDone;
}

InterpreterReader::Reading PythonReader::read_stack(PythonThread& thread, PythonStack& stack) {
  for (int start = 0; start < kFreshStarts; ++start) {
    PyThreadState state;
    if (!memory_.read(thread.address, state) || state.id != thread.id ||
        uintptr_t(state.interp) != at_.interpreter)
      return Reading::kEnded;
    if (int(state.native_thread_id) == helper_system_id) return Reading::kEnded;
    thread.system_id = state.native_thread_id;
    stack.context = uintptr_t(state.context);
    uintptr_t innermost = innermost_frame(state);
    bool stays = true;
    for (int reading = 0; reading <= kRereadings; ++reading) {
      // A frame that stays the innermost all this time is live, whatever it points at.
      Walk result = walk(innermost, state, reading == kRereadings, reading == kRereadings && stays, stack);
      // Before 3.13 the pointer lies on the C stack, which may have been overwritten with zero.
      if (result == Walk::kDone && (innermost || !state.datastack_chunk || start + 1 == kFreshStarts))
        return Reading::kDone;
      if (result != Walk::kHasReturned) break;
      PyThreadState later;
      stays = stays && memory_.read(thread.address, later) && innermost_frame(later) == innermost;
    }
  }
  return Reading::kTorn;
}

// An allocator can be called while greenlet is replacing the C stack, when any of this may point anywhere.
// So a frame is read in place only where memory is known to be mapped.
void PythonReader::read_own_stack(PythonStack& stack) {
  stack.frames.clear();
  stack.is_cut = false;
  const PyThreadState* state = PyGILState_GetThisThreadState();
  if (!state || uintptr_t(state->interp) != at_.interpreter) return;
  stack.context = uintptr_t(state->context);
  const _PyStackChunk* chunk = state->datastack_chunk;
  const _PyErr_StackItem* generators = state->exc_info;
  uintptr_t address = uintptr_t(running_frame(state)), here = uintptr_t(__builtin_frame_address(0));
  _PyInterpreterFrame frame{};
  for (size_t steps = 0; address && !(address % 8) && ++steps < 3 * PythonStack::kMostFrames;
       address = uintptr_t(frame.previous)) {
    if ((stack.is_cut = stack.frames.size() == PythonStack::kMostFrames)) break;
    if (chunk && !holds(chunk, address) && chunk->previous && holds(chunk->previous, address))
      chunk = chunk->previous;
    bool in_chunk = chunk && holds(chunk, address), on_c_stack = address > here && address <= highest_marker;
    size_t size =
        in_chunk && holds(chunk, address + 8) ? sizeof frame : offsetof(_PyInterpreterFrame, localsplus);
    if (in_chunk || on_c_stack || is_of_running_generator(address, generators) || !is_readable()) {
      memcpy(&frame, reinterpret_cast<const void*>(address), size);
    } else if (!memory_.read(address, &frame, size)) {
      break;
    } else if (is_entry_marker(frame) && address - here < (8 << 20)) {
      highest_marker = address;
    }
    if (is_entry_marker(frame)) continue;
    RawFrame raw = placed_frame(address, frame);
    if (raw.function && raw.function != at_(Py_None)) stack.frames.push_back(raw);
  }
  std::reverse(stack.frames.begin(), stack.frames.end());
}

bool PythonReader::own_frames_stay(const RawFrame& innermost, const RawFrame& outer) const {
  const PyThreadState* state = PyGILState_GetThisThreadState();
  const _PyStackChunk* chunk = state ? state->datastack_chunk : nullptr;
  if (!chunk || uintptr_t(running_frame(state)) != innermost.address) return false;
  if (!holds(chunk, outer.address) || !holds(chunk, innermost.address + 8) ||
      outer.address > innermost.address)
    return false;
  auto at = [](const RawFrame& then) {
    return raw_frame(then.address, *reinterpret_cast<const _PyInterpreterFrame*>(then.address));
  };
  return at(innermost).code == innermost.code && at(outer).code == outer.code &&
         at(outer).instruction == outer.instruction;
}

// It still lies on the data stack, after the last running frame there, and points at its return.
std::optional<RawFrame> PythonReader::read_own_returned_frame(const PythonStack& stack) {
  const PyThreadState* state = PyGILState_GetThisThreadState();
  const _PyStackChunk* chunk = state ? state->datastack_chunk : nullptr;
  if (!chunk) return {};
  auto last = std::find_if(stack.frames.rbegin(), stack.frames.rend(),
                           [&](const RawFrame& frame) { return holds(chunk, frame.address); });
  uintptr_t address = uintptr_t(chunk->data + !chunk->previous);  // the first chunk leaves a slot free
  if (last != stack.frames.rend()) {
    const Code* code = code_of(*last);
    if (!code) return {};
    address = last->address + code->frame_size;
  }
  if (address + sizeof(_PyInterpreterFrame) > uintptr_t(state->datastack_top)) return {};
  RawFrame frame = placed_frame(address, *reinterpret_cast<const _PyInterpreterFrame*>(address));
  const Code* code = code_of(frame);
  ptrdiff_t offset = code ? frame.instruction - code->instructions : -1;
  return offset >= 0 && code->returns[offset / 2] ? std::optional(frame) : std::nullopt;
}

bool PythonReader::read_own_frame(RawFrame& raw) const {
  const PyThreadState* state = PyGILState_GetThisThreadState();
  _PyInterpreterFrame frame;
  uintptr_t address = state ? innermost_frame(*state) : 0;
  if (!address || !memory_.read(address, frame)) return false;
  if (is_entry_marker(frame) && !memory_.read(address = uintptr_t(frame.previous), frame)) return false;
  raw = freshly_placed_frame(address, frame);
  return true;
}

Text PythonReader::file_that_runs(const RawFrame& running) const {
  auto file_of = [&](uintptr_t code) {
    return memory_.word(PROFLENS_FIELD(code, PyCodeObject, co_filename));
  };
  _PyInterpreterFrame frame{};
  uintptr_t address = running.address, own = file_of(running.code);
  for (int steps = 0; address && steps < 64; ++steps, address = uintptr_t(frame.previous)) {
    if (!memory_.read(address, &frame, offsetof(_PyInterpreterFrame, localsplus))) break;
    uintptr_t code = is_entry_marker(frame) ? 0 : raw_frame(address, frame).code;
    if (objects_.is_a(code, &PyCode_Type) && file_of(code) != own) return objects_.path(file_of(code));
  }
  return {};
}

}  // namespace proflens
