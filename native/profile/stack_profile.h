// All that one recording hangs on stacks: samples and, unless they are traced, allocations and ranges.
// It needs the collector's lock.
#pragma once

#include <memory>

#include "memory/allocation_tracker.h"
#include "memory/stack_memory.h"
#include "profile/event_loop_holds.h"
#include "profile/operand_readings.h"
#include "profile/thread_positions.h"
#include "profile/thread_stack.h"
#include "sampler/sample_buckets.h"
#include "sampler/sampler.h"

namespace proflens {

// How often the CPU-time signal found this machine instruction under this line.
struct NativeCount {
  uint32_t label;
  int number;
  bool holds_gil;
  uint32_t library;  // from 1; 0 is the interpreter
  uint64_t offset;
  int64_t count;
};

class ResidentProfile;

class StackProfile {
 public:
  struct Followed {
    ThreadStack stack;
    StackMemory memory;
    ThreadInfo info;
    int64_t moves = 0, last_tick = 0;
    bool is_placed = false;
    Callback callback;
    Ticks operands_read_at = 0;

    Site site() const {
      const StackEntry& entry = stack.entry();
      return {entry.user_line ? entry.user_line->id : 0, entry.node ? entry.node->id : 0, memory.run()};
    }
  };

  // On the thread that begins the recording.
  StackProfile(Recording& recording, InterpreterReader& reader);
  ~StackProfile();
  void stop();

  // For the sampler.
  void move_thread(int system_id, const PythonStack& stack);
  void read_operands(int system_id, const PythonStack& stack, int64_t cpu_time);  // if it is time to
  void add_samples(const std::vector<ThreadSample>& samples, bool cores_busy);
  void add_native_sample(const RawFrame& frame, bool holds_gil, std::string_view library, uint64_t offset,
                         int weight);
  uint32_t stack_of(int system_id);  // where it was last seen, or 0
  bool wants_tasks();
  // Each of these suspended tasks stands for `weight` of them.
  void add_awaits(const std::vector<std::vector<RawFrame>>& tasks, double weight);

  // These read a stack now. The first is null on a thread that runs no Python code.
  Followed* locate_own();
  Followed* locate_owner();
  // Right after locate_own(): the call whose variables are dying, or null.
  const StackEntry* returned_call(const Followed& own);
  // Null, too, if the thread has left the line where it was last seen. The frames below that line are stale.
  Followed* own_on_same_line();

  Node* open_range(uint64_t identity, uint32_t label, const void* task);
  Node* close_range(uint64_t identity);

  void report_open_memory(std::vector<OpenMemory>& rows);
  uint32_t last_line();  // the owner's, or else any thread's

  StackTable stacks;
  SampleBuckets samples;
  ThreadPositions positions;
  std::unique_ptr<ResidentProfile> resident;  // null where the kernel does not tell
  OperandReadings operands;
  EventLoopHolds event_loop_holds;
  CoreDemands core_demands;
  std::vector<NativeCount> native_counts;
  Arena<Text, 16> libraries;
  int64_t ticks = 0;

 private:
  Followed& thread(int system_id);
  Followed& move(int system_id, const PythonStack& stack);
  void follow_with_memory(Followed& thread);
  void follow_callback(Followed& thread, const PythonStack& stack);
  void tell_inspector(const std::vector<ThreadSample>& seen);
  void forget_ended_threads();
  std::optional<StackTable::Position> event_loop();

  Recording& recording_;
  InterpreterReader& reader_;
  PythonThread owner_;
  bool began_in_event_loop_ = false;
  Ticks last_task_sweep_;
  PythonStack scratch_;
  std::vector<Activity> activities_;
  std::vector<int> busy_threads_;
  FlatMap<std::unique_ptr<Followed>> threads_;  // by system id
  FlatMap<uint32_t> native_positions_;
};

}  // namespace proflens
