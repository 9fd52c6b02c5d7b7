// Session, as Python sees it. src/proflens/recorder/_native.pyi describes each method.
#include <unistd.h>

#include "bindings/settings.h"
#include "bindings/types.h"
#include "cpython/calling_line.h"
#include "cpython/engine.h"
#include "cpython/python_reader.h"
#include "cpython/session.h"
#include "hooks/allocators.h"
#include "inspector/heap_scan.h"

namespace proflens {
namespace {

struct SessionObject {
  PyObject base;
  Session* session;
  pid_t process;  // a forked child inherits the object, but not the recording
};

void apply(Session& session, Fields& settings) {
  session.measures = {bool(settings.number("lines")), bool(settings.number("calls")),
                      bool(settings.number("c_calls")), bool(settings.number("only_chosen")),
                      bool(settings.number("line_times"))};
  session.recording->traces_lines = session.measures.lines;
  session.recording->traces_calls = session.measures.calls;
  session.recording->scope =
      (settings.number("flat") ? kFlat : kMerged) | (settings.number("timeline") ? kTimeline : kMerged);
  session.recording->metrics = settings.number("metrics");
  session.wrap(settings.number("wrapped"));
}

// Discarded sessions, which are kept while an event that has called into Python may still use them.
using Sessions = std::vector<std::unique_ptr<Session>>;
Sessions& retired() {
  static Sessions& sessions = *new Sessions;
  static pid_t owner = getpid();
  // A parent's would free the places that its child's recordings have taken since.
  if (owner != getpid()) owner = getpid(), new (&sessions) Sessions;
  return sessions;
}

void free_retired() {
  if (!CallingOut::in_progress) Sessions freed = std::move(retired());
}

// With no place free, gives other threads a second to leave the events that keep retired sessions.
std::unique_ptr<Recording> start_recording(const Options& options, const Rules& rules) {
  for (int milliseconds = 0;; ++milliseconds) {
    free_retired();
    std::unique_ptr<Recording> recording =
        Recording::start(options, rules, options.sampled ? &PythonReader::of_this_process() : nullptr);
    if (recording || retired().empty() || milliseconds == 1000) return recording;
    PyThreadState* thread = PyEval_SaveThread();
    usleep(1000);
    PyEval_RestoreThread(thread);
  }
}

PyObject* create(PyTypeObject* type, PyObject* arguments, PyObject*) {
  PyObject* settings_object;
  if (!PyArg_ParseTuple(arguments, "O", &settings_object)) return nullptr;
  RecursionGuard recursion_guard;
  Fields settings(settings_object);
  Options options = options_from(settings);
  Rules rules = rules_from(settings);
  if (settings.failed()) return nullptr;
  RecorderLock lock;
  if (!kFreeThreaded && !reserve_code_extra())
    return PyErr_Format(PyExc_RuntimeError, "other tools hold every slot of code objects");
  if (options.cpu_memory) hook_heap();
  if (options.cpu_memory || options.gpu_memory) hook_torch();

  Ref self(type->tp_alloc(type, 0));
  std::unique_ptr<Recording> recording = self ? start_recording(options, rules) : nullptr;
  if (!self) return nullptr;
  if (!recording) return PyErr_Format(PyExc_RuntimeError, "%d recordings are open already", kMaxRecordings);
  auto* object = reinterpret_cast<SessionObject*>(self.get());
  object->session = new Session(std::move(recording), {});
  object->process = getpid();
  apply(*object->session, settings);
  return !settings.failed() && object->session->start() ? self.release() : nullptr;
}

// Frees the totals, and with them the session's place among the few that can be open at once.
PyObject* discard(PyObject* object, PyObject*) {
  auto* self = reinterpret_cast<SessionObject*>(object);
  RecorderLock lock;
  if (self->session && self->process == getpid()) {
    RecursionGuard recursion_guard;
    self->session->stop();
    retired().emplace_back(std::exchange(self->session, nullptr));
    free_retired();
  }
  Py_RETURN_NONE;
}

void destroy(PyObject* object) {
  Py_DECREF(discard(object, nullptr));
  Py_TYPE(object)->tp_free(object);
}

PyObject* stop(Session& session, PyObject*) {
  session.stop();
  return Py_NewRef(Py_None);
}

PyObject* choose(Session& session, PyObject* arguments) {
  PyObject* codes;
  int included;
  if (!PyArg_ParseTuple(arguments, "O!p", &PyList_Type, &codes, &included)) return nullptr;
  if (!session.is_running()) return Py_NewRef(Py_None);
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(codes); ++i) {
    PyObject* code = PyList_GET_ITEM(codes, i);
    if (!PyCode_Check(code)) return PyErr_Format(PyExc_TypeError, "not a code object: %R", code);
    session.choose(reinterpret_cast<PyCodeObject*>(code), included ? Choice::kIncluded : Choice::kExcluded);
  }
  return Py_NewRef(Py_None);
}

PyObject* adopt_running_frames(Session&, PyObject*) { return update_engine() ? Py_NewRef(Py_None) : nullptr; }

PyObject* adopt_calling_line(Session& session, PyObject*) {
  open_calling_line(session);
  return Py_NewRef(Py_None);
}

PyObject* set_metadata(Session& session, PyObject* arguments) {
  PyObject *key, *value;
  if (!PyArg_ParseTuple(arguments, "UU", &key, &value)) return nullptr;
  session.recording->set_metadata(text_of(key), text_of(value));
  return Py_NewRef(Py_None);
}

PyObject* log_to(Session& session, PyObject* arguments) {
  PyObject* plan;
  if (!PyArg_ParseTuple(arguments, "O", &plan)) return nullptr;
  Fields fields(plan);
  LogFile::Options options{fields.texts("folders"), fields.text("name"), bool(fields.number("periodic")),
                           fields.text("last_words")};
  if (fields.failed()) return nullptr;
  if (options.folders.empty()) return PyErr_Format(PyExc_ValueError, "a log needs a folder");
  session.log = std::make_unique<LogFile>(*session.recording, std::move(options));
  return Py_NewRef(Py_None);
}

PyObject* log_error(Session& session, PyObject*) {
  return PyLong_FromLong(session.log ? session.log->error() : 0);
}

PyObject* finish_log(Session& session, PyObject*) {
  if (!session.log) return PyLong_FromLong(0);
  session.log->finish();
  return PyLong_FromLong(std::exchange(session.log, nullptr)->error());
}

PyObject* snapshot(Session& session, PyObject*) { return snapshot_of(*session.recording); }

PyObject* snapshot_without_texts(Session& session, PyObject*) {
  return snapshot_of(*session.recording, false);
}

PyObject* ranges_left_open(Session& session, PyObject*) {
  Recording& recording = *session.recording;
  Ref names(PyList_New(0));
  for (uint32_t label : recording.ranges_left_open) {
    const Text& text = recording.labels[label - 1].name;
    Ref name(PyUnicode_DecodeUTF8(text.data(), text.size(), "surrogatepass"));
    if (!names || !name || PyList_Append(names, name) != 0) return nullptr;
  }
  return names.release();
}

PyObject* poll_with(Session& session, PyObject* arguments) {
  PyObject* poller;
  if (!PyArg_ParseTuple(arguments, "O", &poller)) return nullptr;
  session.device_poller = Ref::borrow(poller == Py_None ? nullptr : poller);
  session.update_polling();
  return Py_NewRef(Py_None);
}

PyObject* report_gpu(Session& session, PyObject* arguments) {
  int gpu;
  long long change, level, reserved, churn;
  if (!PyArg_ParseTuple(arguments, "iLLLL", &gpu, &change, &level, &reserved, &churn)) return nullptr;
  if (!session.recording->tracker) return Py_NewRef(Py_None);
  if (session.recording->options.sampled_memory) {
    // The line that runs now is not the one that made the change.
    session.recording->tracker->report(gpu, 0, change, level, reserved, Site());
  } else {
    session.recording->accountant().report(gpu, nullptr, change, level, reserved, churn);
  }
  return Py_NewRef(Py_None);
}

// A Python method that does nothing in a forked child, and whose allocations are not the program's.
template <PyObject* (*kMethod)(Session&, PyObject*)>
PyObject* method(PyObject* object, PyObject* arguments) {
  auto* self = reinterpret_cast<SessionObject*>(object);
  RecorderLock lock;
  if (!self->session || self->process != getpid()) return Py_NewRef(Py_None);
  RecursionGuard recursion_guard;
  return kMethod(*self->session, arguments);
}

PyMethodDef methods[] = {
    {"stop", method<stop>, METH_NOARGS},
    {"discard", discard, METH_NOARGS},
    {"choose", method<choose>, METH_VARARGS},
    {"adopt_running_frames", method<adopt_running_frames>, METH_NOARGS},
    {"adopt_calling_line", method<adopt_calling_line>, METH_NOARGS},
    {"set_metadata", method<set_metadata>, METH_VARARGS},
    {"log_to", method<log_to>, METH_VARARGS},
    {"log_error", method<log_error>, METH_NOARGS},
    {"finish_log", method<finish_log>, METH_NOARGS},
    {"snapshot", method<snapshot>, METH_NOARGS},
    {"snapshot_without_texts", method<snapshot_without_texts>, METH_NOARGS},
    {"ranges_left_open", method<ranges_left_open>, METH_NOARGS},
    {"poll_with", method<poll_with>, METH_VARARGS},
    {"report_gpu", method<report_gpu>, METH_VARARGS},
    {"look_with", method<look_with>, METH_VARARGS},
    {"watch_lines", method<watch_lines>, METH_VARARGS},
    {"running_frames", method<running_frames>, METH_VARARGS},
    {"frame_variable", method<frame_variable>, METH_VARARGS},
    {"blocks_born_after", method<blocks_born_after>, METH_VARARGS},
    {"name_blocks", method<name_blocks>, METH_VARARGS},
    {"is_public_key", method<is_public_key>, METH_O},
    {"finish_looks", method<finish_looks>, METH_NOARGS},
    {"globals_of_other_threads", method<globals_of_other_threads>, METH_NOARGS},
    {"sole_variables", method<sole_variables>, METH_VARARGS},
    {"weigh", method<weigh>, METH_VARARGS},
    {"start_object_samples", method<start_object_samples>, METH_VARARGS},
    {"pause_object_samples", method<pause_object_samples>, METH_VARARGS},
    {"take_object_samples", method<take_object_samples>, METH_VARARGS},
    {"loop_verdict", method<loop_verdict>, METH_VARARGS},
    {"place_of_line", method<place_of_line>, METH_VARARGS},
    {},
};

}  // namespace

Session* session_of(PyObject* object) {
  if (Py_TYPE(object)->tp_new == create) return reinterpret_cast<SessionObject*>(object)->session;
  return PyErr_Format(PyExc_TypeError, "not a Session: %R", object), nullptr;
}

Session* live_session_of(PyObject* object) {
  auto* self = reinterpret_cast<SessionObject*>(object);
  return self->process == getpid() ? self->session : nullptr;
}

PyObject* make_session_type() {
  static PyTypeObject type{PyVarObject_HEAD_INIT(nullptr, 0) "proflens.Session", sizeof(SessionObject)};
  type.tp_flags = Py_TPFLAGS_DEFAULT;
  type.tp_new = create;
  type.tp_dealloc = destroy;
  type.tp_methods = methods;
  return PyType_Ready(&type) == 0 ? Py_NewRef(&type) : nullptr;
}

}  // namespace proflens
