// A thread that looks at every Python thread by the wall clock, and tells each recording what it saw.
//
// It never takes the GIL. Each sample weighs as much as the time since the last, so the rate is free to
// change: it starts fast, for short runs, and slows to keep its own CPU time within a budget.
#pragma once

#include <memory>
#include <mutex>

#include "platform/code_mappings.h"
#include "platform/own_thread.h"
#include "sampler/core_demand.h"
#include "sampler/interpreter_reader.h"
#include "sampler/states.h"

namespace proflens {

class Recording;

// One thread at one tick.
struct ThreadSample {
  int system_id;
  State state;
  double descheduled;  // the share of the tick for which a running thread had no core
  // It has hardly run since it was last blocked, so its wait for a core matters only as much as that did.
  std::optional<State> woke_from = {};
  bool has_run = true;                    // since the last tick
  SystemCall call{SystemCall::kRunning};  // that it is blocked in
};

struct SamplerTroubles {
  Shared<bool> no_thread, no_states;
};

class ResidentWatch;

class Sampler {
 public:
  // These five need the GIL, which keeps them apart.
  void start(InterpreterReader& reader, uintptr_t interpreter_code);
  void stop();
  void pause();  // the thread ends, and starts again; pauses nest
  void resume();
  // The calling thread is taken to be in this state. Under the tests' manual clock, nothing else ticks.
  void tick_by_hand(State own_state);

  // In place of all those: it serves one recording of another process, whose owner makes it tick.
  void attach(InterpreterReader& reader, Recording& recording);
  bool tick_from_outside();  // false once that process has gone

  // Waits for a whole tick, so that a process that is ending is seen where it ends. Safe in a signal
  // handler.
  void await_tick();

  InterpreterReader* reader() const { return reader_; }

  SamplerTroubles troubles;

 private:
  struct Followed {
    PythonThread python;
    ThreadSample sample{};
    bool has_stack = false, has_ended = false, has_timer = false;
    bool is_in_lock_code = false;          // in `threading` and its like
    int64_t cpu_time = -1, looked_at = 0;  // nanoseconds
    int still_for = 0;                     // looks that found it as it was
    uint64_t recordings_seen = 0;
    RunQueueAccount run_queue;
  };

  template <typename Visit>
  void each_profile(Visit visit);
  void launch();
  void join();
  void run();
  bool tick(std::optional<State> own_state = {});
  void update_threads();
  int64_t look_at(Followed& thread, std::optional<State> own_state);
  State state_of(Followed& thread, int64_t elapsed, int64_t cpu_time);
  void read_stack(Followed& thread);
  void take_native_sample(const Followed& thread);
  void watch_resident();
  void sample_tasks();
  void take_census();
  void note_imports();

  InterpreterReader* reader_ = nullptr;
  Recording* attached_ = nullptr;
  pid_t process_ = 0;               // the attached one
  uintptr_t interpreter_code_ = 0;  // any address in it
  bool wanted_ = false, launched_ = false;
  int pauses_ = 0;
  OwnThread thread_;
  int64_t next_tick_ = 0;  // it outlasts a pause; the thread owns it while it runs
  std::atomic<int> stopping_{0};
  std::atomic<bool> is_running_{false};
  std::atomic<uint64_t> rounds_{0};  // of the thread's loop
  std::atomic<uint64_t> recordings_started_{0};
  std::atomic<int64_t> newest_start_{0};

  std::mutex ticking_;  // guards the rest
  std::vector<Followed> threads_;
  uint64_t threads_version_ = 0, ticks_ = 0;
  int64_t process_cpu_time_ = 0, last_tick_ = 0, next_task_sweep_ = 0, last_sweep_cost_ = 0,
          next_import_check_ = 0;
  int64_t last_work_ = 0;  // when a thread last ran
  PythonStack stack_;
  std::vector<ThreadSample> samples_;
  std::shared_ptr<ResidentWatch> resident_watch_;
  ThreadCensus census_;
  int64_t next_census_ = 0;
  CodeMappings mappings_;
  Text interpreter_file_, own_file_;
};

}  // namespace proflens
