#include "cpython/arguments.h"

#if !PROFLENS_MONITORING

#include <opcode.h>

#include <algorithm>

#define Py_BUILD_CORE
#include <internal/pycore_frame.h>
#undef Py_BUILD_CORE

#include "cpython/bytecode.h"

namespace proflens {
namespace {

int argument_count(const PyCodeObject* code) {
  return code->co_argcount + code->co_kwonlyargcount + !!(code->co_flags & CO_VARARGS) +
         !!(code->co_flags & CO_VARKEYWORDS);
}

bool drops_an_argument(PyCodeObject* code) {
  PythonStateGuard python_state;
  std::vector<Decoded> instructions = instructions_of(code);
  return std::any_of(instructions.begin(), instructions.end(), [&](const Decoded& instruction) {
    int opcode = instruction.opcode;
    return (opcode == STORE_FAST || opcode == DELETE_FAST || opcode == MAKE_CELL) &&
           instruction.argument < argument_count(code);
  });
}

std::vector<CallSite> find_call_sites(PyCodeObject* code) {
  PythonStateGuard python_state;
  std::vector<Decoded> instructions = instructions_of(code);
  if (!find_depths(code, instructions)) return {};
  std::vector<CallSite> sites;
  for (const Decoded& at : instructions) {
    // PRECALL has taken the arguments off the count, which leaves the callable's two slots.
    bool fits = at.depth >= 2 && at.depth + at.argument <= code->co_stacksize;
    if (at.opcode == CALL && fits) sites.push_back({at.unit, at.depth - 2, at.argument});
  }
  return sites;
}

}  // namespace

void take_arguments_from(_PyInterpreterFrame* caller, _PyInterpreterFrame* callee, CodeInfo& callee_info) {
  if (!callee_info.arguments_examined) callee_info.may_drop_arguments = drops_an_argument(callee->f_code);
  callee_info.arguments_examined = true;
  if (!callee_info.may_drop_arguments || !caller || callee->owner != FRAME_OWNED_BY_THREAD) return;

  std::optional<std::vector<CallSite>>& sites = info_of(caller->f_code).call_sites;
  if (!sites) sites = find_call_sites(caller->f_code);
  int unit = _PyInterpreterFrame_LASTI(caller);
  auto site =
      std::partition_point(sites->begin(), sites->end(), [&](auto& other) { return other.unit < unit; });
  if (site == sites->end() || site->unit != unit) return;

  // The slots hold either a method and its object, or null and a function; then the arguments.
  PyObject** slot = _PyFrame_Stackbase(caller) + site->first_slot;
  PyObject** end = slot + 2 + site->arguments;
  if (!*slot) ++slot;
  if (*slot != reinterpret_cast<PyObject*>(callee->f_func)) return;  // it is called through C code
  PyObject** parameters_end = callee->localsplus + argument_count(callee->f_code);
  while (++slot < end) {
    if (std::count(callee->localsplus, parameters_end, *slot)) Py_SETREF(*slot, Py_NewRef(Py_None));
  }
}

}  // namespace proflens

#endif
