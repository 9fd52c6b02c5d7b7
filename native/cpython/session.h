// A recording of this interpreter: it says what each code object, built-in and range is in the totals.
#pragma once

#include "cpython/code_info.h"
#include "cpython/free_threading.h"
#include "cpython/interruptions.h"
#include "inspector/inspection_scheduler.h"
#include "log/log_file.h"
#include "profile/thread_stack.h"
#include "tracer/thread_tracer.h"

namespace proflens {

class Session {
 public:
  struct Measures {
    bool lines, calls, c_calls;
    bool only_chosen;  // nothing but the code that was chosen one by one
    bool line_times;   // else a line event need not read the clock, which is a third of its cost
  };

  static constexpr int kNamingTries = 32;  // `threading` names a thread some calls after it begins

  Session(std::unique_ptr<Recording> recording, Measures measures);

  // Running sessions, oldest first. An event goes to each of them.
  static Session* running[kMaxRecordings];
  static UnderGil<int> running_count;
  // The usual case, which events take a short cut for: one session runs, and it does not poll. Else null.
  static inline Session* sole = nullptr;

  // The list may change under the loop, since a user's callable can release the GIL.
  template <typename Visit>
  static PROFLENS_INLINE void each(Visit visit) {
    for (int i = 0; i < running_count; ++i) visit(*running[i]);
  }

  bool start();  // false with an exception set
  void stop();
  static void forget_all_after_fork();
  bool is_running() const;

  void wrap(unsigned families);
  void choose(PyCodeObject* code, Choice choice);

  template <typename Globals>
  PROFLENS_INLINE CodeUse& use_of(CodeInfo& info, Globals globals) {
    CodeUse* use = known_use_of(info);
    return PROFLENS_LIKELY(use) ? *use : classify(info, globals());
  }
  PROFLENS_INLINE CodeUse* known_use_of(CodeInfo& info) const {
    CodeUse* use = PROFLENS_LIKELY(info.uses.has(slot_)) ? &info.uses[slot_] : nullptr;
    return use && use->epoch == epoch_ && use->classified ? use : nullptr;
  }
  bool measures_lines_of(const CodeInfo& info) const;

  PROFLENS_INLINE ThreadTracer& tracer(const PyThreadState* thread) {
    ThreadTracer& tracer = recording->tracer();
    tracer.follow(running_greenlet(thread));
    if (PROFLENS_UNLIKELY(tracer.naming_tries < kNamingTries)) name_thread(tracer);
    return tracer;
  }

  // The calling thread's, the outermost first. It needs the collector's lock, but not the GIL.
  std::vector<UserFrame> user_frames() const;

  uint32_t label_of(CodeUse& use, PyCodeObject* code, const void* frame);
  uint32_t label_of_import(PyObject* module_name);
  uint32_t label_of_range(PyObject* name) {
    if (kFreeThreaded) return label_of_range_text(name);
    if (name != recent_range_) recent_range_label_ = find_label_of_range(name);
    return recent_range_label_;
  }
  uint32_t label_of_built_in(PyObject* callable, const PyMethodDef* definition);
  void poll();  // calls the device poller, and the inspector while it watches
  void update_polling();

  const std::unique_ptr<Recording> recording;
  Measures measures;
  std::unique_ptr<LogFile> log;
  Ref device_poller;  // the fallback for a GPU allocator that reports nothing
  std::unique_ptr<InspectionScheduler> inspector;
  bool polls = false;  // whether `poll` wants every event of a measured line

 private:
  static void update_sole();
  CodeUse& stale_use_of(CodeInfo& info);
  CodeUse& classify(CodeInfo& info, PyObject* globals);
  uint32_t find_label_of_range(PyObject* name);
  uint32_t label_of_range_text(PyObject* name);  // keeps no object, since dropping one can block
  void name_thread(ThreadTracer& tracer);

  const size_t slot_;
  const uint32_t epoch_;
  Ref range_labels_, recent_range_;
  uint32_t recent_range_label_ = 0;
  std::map<Text, uint32_t> range_labels_by_text_;
  FlatMap<uint32_t> built_in_labels_;
};

// Runs Python code of the recorder's or a user's callable from inside an event. A session that is
// dropped meanwhile must outlive the event.
class CallingOut {
 public:
  CallingOut() { ++in_progress, ++on_this_thread, ++locals.muted; }
  ~CallingOut() {
    if (PyErr_Occurred()) take_own_exception();
    --in_progress, --on_this_thread, --locals.muted;
  }
  CallingOut(const CallingOut&) = delete;

  static int in_progress;
  static PROFLENS_THREAD_LOCAL int on_this_thread;  // which alone go on in a forked child

 private:
  PythonStateGuard python_state_;
};

}  // namespace proflens
