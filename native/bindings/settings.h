// What Session and Attachment share: a recording's settings come from Python, and its log goes back.
#pragma once

#include "cpython/interpreter.h"
#include "profile/recording.h"

namespace proflens {

// Reads the attributes of a Python object, and remembers whether any was wrong.
class Fields {
 public:
  explicit Fields(PyObject* object) : object_(object) {}
  bool failed() const { return PyErr_Occurred(); }

  Ref get(const char* name) { return Ref(failed() ? nullptr : PyObject_GetAttrString(object_, name)); }
  Text text(const char* name) { return file_system_text_of(get(name)); }

  uint64_t number(const char* name) {
    Ref value = get(name);
    return value ? PyLong_AsUnsignedLongLong(value) : 0;
  }

  std::vector<Text> texts(const char* name) {
    std::vector<Text> texts;
    Ref value = get(name), items(value ? PyObject_GetIter(value) : nullptr);
    while (Ref item{items ? PyIter_Next(items) : nullptr}) texts.push_back(file_system_text_of(item));
    return texts;
  }

 private:
  PyObject* object_;
};

Options options_from(Fields& settings);
Rules rules_from(Fields& settings);
PyObject* snapshot_of(Recording& recording, bool with_texts = true);  // a whole log, as a bytearray

}  // namespace proflens
