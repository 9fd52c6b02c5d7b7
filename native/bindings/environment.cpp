#include "bindings/environment.h"

namespace proflens {

// setenv keeps a copy of every value that it is ever given. putenv uses our buffer, and the buffers take
// turns because another thread may still be reading the last one.
PyObject* put_changing_variable(PyObject*, PyObject* entry) {
  constexpr int kBuffers = 16;
  static Text* buffers = new Text[kBuffers];  // never destroyed: exit handlers read the environment
  static unsigned turn = 0;
  const char* text = PyBytes_AsString(entry);
  if (!text) return nullptr;
  if (putenv(buffers[turn++ % kBuffers].assign(text).data()) != 0) return PyErr_NoMemory();
  Py_RETURN_NONE;
}

}  // namespace proflens
