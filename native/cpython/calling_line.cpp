#include "cpython/calling_line.h"

#include <opcode.h>

#include "cpython/bytecode.h"
#include "cpython/frame_slots.h"

namespace proflens {
namespace {

// The block of a `with` on one line always has a call: that of __exit__.
bool line_goes_on_to_a_call(const RunningFrame& frame) {
  PythonStateGuard python_state;
  int line = frame.line();
  for (const auto& instruction : instructions_of(frame.code())) {
    if (2 * instruction.unit <= frame.offset()) continue;
    if (PyCode_Addr2Line(frame.code(), 2 * instruction.unit) != line) return false;
    if (instruction.opcode == CALL) return true;
  }
  return false;
}

}  // namespace

void open_calling_line(Session& session) {
  if (kFreeThreaded || !session.is_running()) return;
  PyThreadState* thread = PyThreadState_Get();
  for (RunningFrame frame = RunningFrame::innermost(thread); frame; frame = frame.caller()) {
    const CodeUse& use = session.use_of(info_of(frame.code()), [&] { return frame.globals(); });
    if (!use.in_tree) continue;  // our own
    Function* function = use.function;
    if (function && line_goes_on_to_a_call(frame)) {
      ThreadTracer& tracer = session.tracer(thread);
      OpenFrame& open = tracer.enter_frame(frame.address(), *function, Entry::kResume, 0, now());
      tracer.hit_line(open, open.last_number = frame.line(), now());
    }
    return;
  }
}

}  // namespace proflens
