// Reading asyncio's tasks. Their struct is private, so its coroutine is found by its type.
#include "cpython/python_reader.h"

namespace proflens {
namespace {

constexpr size_t kMostAwaits = 64;

#if PY_MINOR_VERSION >= 13
constexpr int kAwaiting = FRAME_SUSPENDED_YIELD_FROM;
#else
constexpr int kAwaiting = FRAME_SUSPENDED;
#endif

}  // namespace

#if PY_MINOR_VERSION >= 14

// Each thread links its tasks through a field that comes soon after the coroutine. That field stands for one.
std::vector<uintptr_t> PythonReader::read_tasks(const std::vector<PythonThread>& threads) {
  constexpr size_t kMostTasks = 200'000;
  std::vector<uintptr_t> tasks;
  for (const PythonThread& thread : threads) {
    uintptr_t head = PROFLENS_FIELD(thread.address, _PyThreadStateImpl, asyncio_tasks_head), last = head;
    llist_node node;
    // A task that ends meanwhile breaks the chain, and the rest wait for the next time.
    for (uintptr_t next = memory_.word(head); next != head && tasks.size() < kMostTasks;
         next = uintptr_t(node.next)) {
      if (!memory_.read(next, node) || uintptr_t(node.prev) != last) break;
      tasks.push_back(last = next);
    }
  }
  return tasks;
}

#else

// A weak reference stands for its task.
std::vector<uintptr_t> PythonReader::read_tasks(const std::vector<PythonThread>&) {
  const char* name = PY_MINOR_VERSION >= 12 ? "_scheduled_tasks" : "_all_tasks";
  if (!task_set_) task_set_ = objects_.attribute(objects_.global("asyncio.tasks", name), "data");
  return objects_.members(task_set_);
}

#endif

uintptr_t PythonReader::coroutine_of(uintptr_t task) {
  uintptr_t end = task;
#if PY_MINOR_VERSION < 14
  task = memory_.word(PROFLENS_FIELD(task, PyWeakReference, wr_object));
  if (!coroutine_offset_) {
    uintptr_t type = memory_.word(PROFLENS_FIELD(task, PyObject, ob_type));
    end = task + memory_.word(PROFLENS_FIELD(type, PyTypeObject, tp_basicsize));
  }
#endif
  for (uintptr_t field = end - 8; !coroutine_offset_ && end - field <= 64; field -= 8) {
    if (objects_.is_a(memory_.word(field), &PyCoro_Type)) coroutine_offset_ = field - task;
  }
  return coroutine_offset_ ? memory_.word(task + *coroutine_offset_) : 0;
}

// What a coroutine awaits lies at the top of its frame's stack.
bool PythonReader::read_awaits(uintptr_t task, std::vector<RawFrame>& frames) {
  struct {
    alignas(8) char head[offsetof(PyGenObject, gi_iframe)];
    _PyInterpreterFrame frame;
  } copy;
  auto is_coroutine = [&](uintptr_t object) {
    return objects_.is_a(object, &PyCoro_Type) || objects_.is_a(object, &PyGen_Type) ||
           objects_.is_a(object, &PyAsyncGen_Type);
  };
  for (uintptr_t object = coroutine_of(task); is_coroutine(object) && frames.size() < kMostAwaits;) {
    if (!memory_.read(object, copy) || int8_t(copy.head[offsetof(PyGenObject, gi_frame_state)]) != kAwaiting)
      break;
    uintptr_t address = PROFLENS_FIELD(object, PyGenObject, gi_iframe);
    frames.push_back(placed_frame(address, copy.frame));
#if PY_MINOR_VERSION >= 14
    uintptr_t top = uintptr_t(copy.frame.stackpointer) - 8;
#else
    uintptr_t top = PROFLENS_FIELD(address, _PyInterpreterFrame, localsplus) + 8 * (copy.frame.stacktop - 1);
#endif
    object = memory_.word(top) & ~uintptr_t{1};
    if (PY_MINOR_VERSION >= 15 && object < 8)
      object = memory_.word(top - 8) & ~uintptr_t{1};  // below an index
    // `async for` awaits an object whose first field is the generator.
    if (objects_.is_a(object, &_PyAsyncGenASend_Type)) object = memory_.word(object + sizeof(PyObject));
  }
  return !frames.empty();
}

bool PythonReader::is_finished(uintptr_t task) {
  uintptr_t coroutine = coroutine_of(task);
  int8_t state;
  return !coroutine || !memory_.read(PROFLENS_FIELD(coroutine, PyGenObject, gi_frame_state), state) ||
         state > FRAME_EXECUTING;
}

bool PythonReader::task_runner(RawFrame& frame) {
  if (!task_runner_) {
    uintptr_t handle = objects_.global("asyncio.events", "Handle");
    uintptr_t function =
        objects_.item(memory_.word(PROFLENS_FIELD(handle, PyTypeObject, tp_dict)), "_run", 64);
    if (!objects_.is_a(function, &PyFunction_Type)) return false;
    task_runner_ = function;
  }
  PyFunctionObject function;
  if (!memory_.read(task_runner_, function)) return false;
  frame = {0, uintptr_t(function.func_code),
           PROFLENS_FIELD(function.func_code, PyCodeObject, co_code_adaptive),
           uintptr_t(function.func_globals), task_runner_};
  return true;
}

}  // namespace proflens
