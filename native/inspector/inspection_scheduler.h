// Decides when the program's variables are worth a look, and calls the memory probe to take it.
//
// A line event only compares the line's hits with `look_at`. All else happens here, a few times for
// each line, and the calls into Python keep to a budget.
#pragma once

#include <map>

#include "cpython/interpreter.h"
#include "memory/loop_samples.h"
#include "tracer/thread_tracer.h"

namespace proflens {

class Session;

// A first allowance of processor time, and then a share of the run.
class Budget {
 public:
  Budget(int64_t allowance_ns, double share) : left_(allowance_ns), counters_(share) {}
  bool has_time() const {
    if (clock_source == ClockSource::kManual) return true;  // under which nothing takes time
    return left_ + counters_ * (nanoseconds(CLOCK_MONOTONIC) - start_) > 0;
  }
  void add(int64_t ns) { left_ += ns; }

 private:
  int64_t left_, start_ = nanoseconds(CLOCK_MONOTONIC);
  double counters_;
};

struct InspectionScheduler {
  struct Loop {
    LoopSamples samples;
    const Line* line;
    bool is_call;  // a function that a library calls, whose loop is out of sight
    bool told = false;
  };

  InspectionScheduler(Session& session, PyObject* probe);
  void visit(Line& line);
  void watch();

  Ref probe;                         // has `look()`, `suspect(line id)` and `watch(line id, small level)`
  bool watching = false;             // `watch` is called at every event
  int64_t bounds[kMaxDevices] = {};  // no edit can bring the peak below these
  bool watches_blocks = false;
  std::map<uint32_t, Loop> loops;  // by line

 private:
  struct FunctionLoops {
    const Line* first;
    std::vector<int> lines;
  };

  void find_loop(const Line& line);
  int64_t sample(const Line& line);
  int64_t look(const Line& line, bool pending_inspections);
  bool could_matter(const Line& line) const;
  template <typename... Arguments>
  bool call(Budget& budget, const char* method, const char* format, Arguments... arguments);

  Session& session_;
  AllocationTracker& tracker_;
  Budget looks_{40'000'000, 0.005}, searches_{400'000'000, 0.005};
  bool busy_ = false;
  uint64_t newest_seen_ = 0;
  _PyFrameEvalFunction own_hook_;
  FlatMap<FunctionLoops> functions_;
};

// The slow part of a line event.
void look_around(ThreadTracer& tracer, Line& line);

// Methods of Session, described in _native.pyi.
PyObject* look_with(Session& session, PyObject* arguments);
PyObject* watch_lines(Session& session, PyObject* arguments);
PyObject* running_frames(Session& session, PyObject* arguments);
PyObject* frame_variable(Session& session, PyObject* arguments);
PyObject* find_blocks(Session& session, PyObject* arguments);
PyObject* blocks_born_after(Session& session, PyObject* arguments);
PyObject* name_blocks(Session& session, PyObject* arguments);
PyObject* turn_stretch(Session& session, PyObject* arguments);
PyObject* bound_peak(Session& session, PyObject* arguments);
PyObject* loop_verdict(Session& session, PyObject* arguments);
PyObject* place_of_line(Session& session, PyObject* arguments);

// Functions of the module.
PyObject* payload_address(PyObject*, PyObject* object);
PyObject* count_words(PyObject*, PyObject* arguments);

}  // namespace proflens
