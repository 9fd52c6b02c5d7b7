// Sees a DataLoader start, and give each batch.
#include "torch/torch_watch.h"

namespace proflens {
namespace {

// As in module_calls.cpp, the functions keep their identity and code, and get another C entry point.
// They stay hooked, since another thread may be inside one; without a watch they only pass the call on.
vectorcallfunc plain_entry = nullptr;

template <typename... Arguments>
void notify_listeners(const char* method, const char* format, Arguments... arguments) {
  for (size_t position = 0; position < module_watches().size(); ++position) {
    std::shared_ptr<TorchWatch> watch = module_watches()[position];
    if (watch->attentive()) watch->ask(*watch->thread_state(), 0, method, format, arguments...);
  }
}

template <bool kGivesBatch>
PyObject* on_input(PyObject* function, PyObject* const* arguments, size_t flags, PyObject* keywords) {
  notify_listeners("input_begins", nullptr);
  PyObject* result = plain_entry(function, arguments, flags, keywords);
  notify_listeners("input_ends", "i", int(kGivesBatch && result));
  return result;
}

}  // namespace

void hook_input_calls(PyFunctionObject* start, PyFunctionObject* next) {
  if (!plain_entry) plain_entry = next->vectorcall;
  if (start->vectorcall == plain_entry) set_entry(start, on_input<false>);
  if (next->vectorcall == plain_entry) set_entry(next, on_input<true>);
}

}  // namespace proflens
