// The extension's Python types.
#pragma once

#include "cpython/free_threading.h"
#include "profile/metrics.h"

namespace proflens {

PyObject* make_session_type();
PyObject* make_adapter_type();
PyObject* make_attachment_type();
PyObject* make_range_type();
PyObject* make_torch_watch_type();

class Session;
Session* session_of(PyObject* object);        // null with an exception set
Session* live_session_of(PyObject* session);  // null once discarded, and in a forked child

// Called as listener(range identity, name, whether it opens) for every Range; null when nobody listens.
extern UnderGil<PyObject*> range_listener;

uint64_t new_range_identity();
void open_range(uint64_t identity, PyObject* name, MetricSet metrics, bool resumed = false);
void close_range(uint64_t identity);

}  // namespace proflens
