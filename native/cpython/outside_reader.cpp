#include "cpython/outside_reader.h"

#include <algorithm>

namespace proflens {
namespace {

constexpr size_t kMostIdentities = 20'000;
constexpr size_t kHeads[] = {sizeof(PyASCIIObject), sizeof(PyASCIIObject), offsetof(PyBytesObject, ob_sval)};

}  // namespace

OutsideReader::OutsideReader(const OtherProcess& process, std::unique_ptr<InterpreterAddresses> addresses,
                             Opcodes native_calls)
    : PythonReader(process.memory, *addresses),
      process_(process),
      addresses_(std::move(addresses)),
      native_calls_(native_calls) {}

InterpreterReader::Reading OutsideReader::read_stack(PythonThread& thread, PythonStack& stack) {
  ++readings_;
  PythonThread inside = thread;
  Reading reading = PythonReader::read_stack(inside, stack);
  if (reading != Reading::kDone) return reading;
  thread.system_id = process_.system_id_of(inside.system_id);
  if (!thread.system_id) stack.frames.clear();
  // Above a worker's first frame lie those that its parent was running at the fork.
  auto first = std::find_if(stack.frames.rbegin(), stack.frames.rend(), [&](const RawFrame& frame) {
    const Code* code = code_of(frame);
    return code && code->qualified_name == "BaseProcess._bootstrap";
  });
  if (first != stack.frames.rend()) stack.frames.erase(stack.frames.begin(), first.base() - 1);
  return reading;
}

// With one system call, where `identity` says what to expect.
bool OutsideReader::read_identity(uintptr_t code, Identity& identity) const {
  PyCodeObject head;
  ProcessMemory::Piece pieces[4] = {{code, &head, offsetof(PyCodeObject, co_code_adaptive)}};
  for (int i = 0; i < 3; ++i)
    pieces[i + 1] = {identity.strings[i] + kHeads[i], identity.starts[i], identity.sizes[i]};
  if (!process_.memory.read(pieces, 4) ||
      uintptr_t(head.ob_base.ob_base.ob_type) != (*addresses_)(&PyCode_Type))
    return false;
  identity.strings[0] = uintptr_t(head.co_qualname);
  identity.strings[1] = uintptr_t(head.co_filename);
  identity.strings[2] = uintptr_t(head.co_linetable);
  identity.first_line = head.co_firstlineno;
  return true;
}

// Nothing tells us of a code object's death, so each reading of a stack checks those that it meets.
const Code* OutsideReader::code_of(const RawFrame& frame) {
  if (!frame.code) return nullptr;
  Identity* known = identities_.find(frame.code);
  if (known && known->checked_in == readings_) return PythonReader::code_of(frame);
  if (Identity found = known ? *known : Identity{};
      known && read_identity(frame.code, found) && memcmp(&found, known, sizeof found) == 0) {
    known->checked_in = readings_;
    return PythonReader::code_of(frame);
  }
  if (known) generation_of(frame.code).fetch_add(1);
  if (identities_.size() >= kMostIdentities) identities_ = {}, forget_codes();
  Identity fresh{};
  identities_[frame.code] = fresh;
  const Code* code = read_identity(frame.code, fresh) ? PythonReader::code_of(frame) : nullptr;
  if (!code) return nullptr;
  size_t sizes[] = {code->qualified_name.size(), code->file.size(), code->locations.size()};
  for (int i = 0; i < 3; ++i) fresh.sizes[i] = std::min(sizes[i], sizeof fresh.starts[i]);
  fresh.checked_in = readings_;
  if (read_identity(frame.code, fresh)) identities_[frame.code] = fresh;
  return code;
}

// Short calls of built-ins are the interpreter's own work, so it must still be at that call a moment later.
bool OutsideReader::is_in_native_call(const RawFrame& innermost) const {
  _PyInterpreterFrame frame{};
  auto read_frame = [&] {
    return process_.memory.read(innermost.address, &frame, offsetof(_PyInterpreterFrame, localsplus));
  };
  uintptr_t instruction = innermost.instruction;
  if (kFreeThreaded) {  // only the thread's own copy of the bytecode has learned what it calls
    if (!read_frame() || freshly_placed_frame(0, frame).instruction != instruction) return false;
    instruction = raw_frame(0, frame).instruction;
  }
  uint8_t opcode;
  if (!process_.memory.read(instruction, opcode) || !native_calls_[opcode]) return false;
  for (int reading = 0; reading < 3; ++reading) {
    if (!read_frame() || raw_frame(0, frame).instruction != instruction) return false;
  }
  return true;
}

}  // namespace proflens
