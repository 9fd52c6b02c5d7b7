// Looks at the program's variables for one session, and calls the memory probe for what needs Python.
//
// Names and owners are read inside the allocator, as a large block is about to come or go. Searching for a
// holder needs Python, so it waits for a safe point: a line event under tracing, else one that is requested.
// There the program's thread waits while a helper thread searches. All of it keeps to budgets.
#pragma once

#include "inspector/loop_watcher.h"
#include "inspector/peak_inspector.h"
#include "inspector/resident_cues.h"
#include "tracer/thread_tracer.h"

namespace proflens {

class InspectionScheduler final : public Inspector {
 public:
  InspectionScheduler(Session& session, PyObject* probe);
  void before_large_allocation(int gpu, int64_t size) override;
  void before_large_release(int gpu, int64_t size) override;
  void before_growth(const ThreadStack& stack) override;
  void after_tick(const ResidentParts& resident, const std::vector<int>& threads) override;

  // These need the GIL.
  void visit(Line& line);  // the slow part of a line event
  void serve();            // at any safe point
  void watch();            // at every event, while `watching`
  void finish();           // once the recording has stopped
  void detach();

  Ref probe;  // see `look_with` in _native.pyi
  bool watching = false;
  const PyThreadState* watched_thread = nullptr;
  PeakInspector peaks;
  LoopWatcher loops;
  // Those of the thread that waits for the probe.
  const PyThreadState* parked_thread = nullptr;
  std::vector<UserFrame> parked_frames;

 private:
  static constexpr int64_t kTracingAllowance = 60'000'000;
  static constexpr double kTracingShare = 0.002;

  void request_service();
  // Each with the place of its frame, or -1. It needs the collector's lock.
  std::vector<std::pair<int, int>> take_due_loops(const std::vector<UserFrame>& frames);
  void name_by_search(std::vector<UserFrame> frames, uint64_t settled);
  void look_for_garbage(std::vector<UserFrame> frames);
  template <typename Call>
  bool ask(Budget& budget, std::vector<UserFrame> frames, Call call);

  Session& session_;
  const bool traced_;
  Budget naming_{15'000'000, 0.002}, searches_{400'000'000, 0.005};
  Budget watches_{200'000'000, 0.005};  // by the wall clock, since each hands the GIL over twice
  Budget surveys_{40'000'000, 0.002}, tracings_{kTracingAllowance, kTracingShare};
  bool wants_look_ = false, wants_names_ = false;
  ResidentCues cues_;
  int64_t next_tracing_ = 16 << 20;  // the unexplained bytes at which garbage is next looked for
};

void look_around(ThreadTracer& tracer, Line& line);

// Methods of Session, described in _native.pyi.
PyObject* look_with(Session& session, PyObject* arguments);
PyObject* finish_looks(Session& session, PyObject* arguments);
PyObject* watch_lines(Session& session, PyObject* arguments);
PyObject* running_frames(Session& session, PyObject* arguments);
PyObject* globals_of_other_threads(Session& session, PyObject* arguments);
PyObject* sole_variables(Session& session, PyObject* arguments);
PyObject* start_object_samples(Session& session, PyObject* arguments);
PyObject* pause_object_samples(Session& session, PyObject* arguments);
PyObject* take_object_samples(Session& session, PyObject* arguments);
PyObject* frame_variable(Session& session, PyObject* arguments);
PyObject* blocks_born_after(Session& session, PyObject* arguments);
PyObject* name_blocks(Session& session, PyObject* arguments);
PyObject* is_public_key(Session& session, PyObject* key);
PyObject* loop_verdict(Session& session, PyObject* arguments);
PyObject* place_of_line(Session& session, PyObject* arguments);

// Functions of the module.
PyObject* payload_address(PyObject*, PyObject* object);
PyObject* read_word(PyObject*, PyObject* address);
PyObject* set_tensor_layout(PyObject*, PyObject* layout);
PyObject* examine_tensors(PyObject*, PyObject* tensors);
PyObject* all_frames(PyObject*, PyObject*);
PyObject* are_sole_users(PyObject*, PyObject* views);
PyObject* exported_buffers(PyObject*, PyObject* stream);
PyObject* arrow_blocks(PyObject*, PyObject* value);
PyObject* heap_use(PyObject*, PyObject*);
PyObject* hook_arrow_pools(PyObject*, PyObject*);
PyObject* set_arrow_layout(PyObject*, PyObject* arguments);
PyObject* examine_data_frame(PyObject*, PyObject* arguments);

}  // namespace proflens
