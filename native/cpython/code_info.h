// What is known of a code object. It hangs in the object's extra slot, which no tool compares or copies,
// and dies with it: the recorder keeps no code alive.
#pragma once

#include <optional>
#include <vector>

#include "cpython/interpreter.h"
#include "profile/selection.h"
#include "support/small_vector.h"

namespace proflens {

// What one session makes of the code.
struct CodeUse {
  uint32_t epoch = 0;            // the session's; with any other value the rest is stale
  uint32_t label = 0;            // made when it is first needed
  Function* function = nullptr;  // null unless its lines are measured
  Choice choice = Choice::kByRules;
  bool classified = false;
  Origin origin = Origin::kHidden;
  bool in_tree = false, is_import = false;
};

struct CallSite {
  int unit, first_slot, arguments;
};

struct CodeInfo {
  explicit CodeInfo(PyCodeObject* code) : code(code) {}

  // What every call reads comes first, to share a cache line. The flags are the frame hook's: see
  // arguments.h.
  bool arguments_examined = false, may_drop_arguments = true;
  SmallVector<CodeUse> uses;  // by the sessions' slots

  PyCodeObject* code;
  CodeInfo *previous = nullptr, *next = nullptr;
  std::optional<std::vector<CallSite>> call_sites;

  // For the sys.monitoring engine.
  bool watched = false;
  bool holds_ranges = false;  // an unmeasured coroutine, whose awaits are reported for their sake
  bool has_local_events = false;
  std::vector<std::pair<int, int>> loops_in_a_line;  // the offset of a backward jump, and its line
  std::vector<int> line_points;                      // see line_points.h
};

extern Py_ssize_t code_extra_index;
extern CodeInfo* all_code_infos;

bool reserve_code_extra();
CodeInfo& add_code_info(PyCodeObject* code);

PROFLENS_INLINE CodeInfo& info_of(PyCodeObject* code) {
  struct Extras {  // CPython's private _PyCodeObjectExtra; its accessor would double the cost of a lookup
    Py_ssize_t size;
    void* items[1];
  };
  auto* extras = static_cast<Extras*>(code->co_extra);
  void* const* items = extras && extras->size > code_extra_index ? extras->items : nullptr;
  return PROFLENS_LIKELY(items && items[code_extra_index]) ? *static_cast<CodeInfo*>(items[code_extra_index])
                                                           : add_code_info(code);
}

}  // namespace proflens
