// The ranges of asyncio tasks whose frames are not followed.
//
// No event says that such a task was suspended. The next call or range notices it, and moves the task's
// ranges off the stack, which thousands of tasks would otherwise make long to search.
#include "tracer/thread_tracer.h"

namespace proflens {

void ThreadTracer::follow_tasks() {
  if (tracker_) return;  // a range must stay on the stack to see the peaks between its task's events
  for (OpenCall* top; (top = calls.top()) && !top->frame && top->task && !host.task_is_running(top->task);) {
    std::vector<OpenCall>& ranges = waiting_tasks_[uintptr_t(top->task)];
    calls.pop();
    --open_ranges_;
    std::lock_guard guard(scopes_move);
    ranges.push_back(std::move(*top));
  }
  if (waiting_tasks_.size()) wake_running(host.task_around(nullptr));
}

void ThreadTracer::wake_running(const void* task) {
  if (!task) return;
  wake_running(host.task_around(task));
  wake(uintptr_t(task));
}

void ThreadTracer::wake(uint64_t task) {
  std::vector<OpenCall> ranges;
  for (waiting_tasks_.take(task, ranges); !ranges.empty(); ranges.pop_back()) {
    OpenCall& range = calls.push(recording_.structure);
    std::lock_guard guard(scopes_move);
    range = std::move(ranges.back());
    ++open_ranges_;
  }
}

bool ThreadTracer::wake_task_with(uint64_t range) {
  uint64_t owner = 0;
  waiting_tasks_.each([&](uint64_t task, std::vector<OpenCall>& ranges) {
    for (const OpenCall& call : ranges) owner = call.range == range ? task : owner;
  });
  if (owner) wake(owner);
  return owner;
}

void ThreadTracer::close_waiting_tasks(Ticks time) {
  std::vector<uint64_t> tasks;
  waiting_tasks_.each([&](uint64_t task, std::vector<OpenCall>&) { tasks.push_back(task); });
  for (uint64_t task : tasks) {
    wake(task);
    close_stacks(time);
  }
}

}  // namespace proflens
