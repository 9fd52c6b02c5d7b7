// Attachment, as Python sees it. src/proflens/recorder/_native.pyi describes each method.
#include "bindings/settings.h"
#include "bindings/types.h"
#include "cpython/outside_reader.h"
#include "log/log_format.h"
#include "sampler/outside_sampler.h"

namespace proflens {
namespace {

struct AttachmentObject {
  PyObject base;
  OutsideReader* reader;  // until it starts, when the attachment takes it
  Attachment* attachment;
};

AttachmentObject& self_of(PyObject* object) { return *reinterpret_cast<AttachmentObject*>(object); }

PyObject* create(PyTypeObject* type, PyObject* arguments, PyObject*) {
  int pid;
  unsigned long long random_bytes;
  PyObject* find_symbol;
  const unsigned char* opcodes;
  Py_ssize_t count;
  if (!PyArg_ParseTuple(arguments, "iKOy#", &pid, &random_bytes, &find_symbol, &opcodes, &count))
    return nullptr;
  OtherProcess process(pid, random_bytes);
  auto addresses = InterpreterAddresses::of(process.memory, [&](const char* name) -> uintptr_t {
    Ref address(PyErr_Occurred() ? nullptr : PyObject_CallFunction(find_symbol, "s", name));
    return address ? PyLong_AsUnsignedLongLong(address) : 0;
  });
  if (PyErr_Occurred()) return nullptr;
  if (!addresses) return PyErr_Format(PyExc_ValueError, "no interpreter that can be read");
  OutsideReader::Opcodes native_calls;
  for (Py_ssize_t i = 0; i < count; ++i) native_calls[opcodes[i]] = true;
  PyObject* self = type->tp_alloc(type, 0);
  if (self)
    self_of(self).reader =
        new OutsideReader(process, std::make_unique<InterpreterAddresses>(*addresses), native_calls);
  return self;
}

void destroy(PyObject* object) {
  delete self_of(object).reader;
  delete self_of(object).attachment;
  Py_TYPE(object)->tp_free(object);
}

PyObject* read_path(PyObject* object, PyObject* arguments) {
  const char *module, *name;
  if (!PyArg_ParseTuple(arguments, "ss", &module, &name)) return nullptr;
  if (!self_of(object).reader) return PyErr_Format(PyExc_RuntimeError, "it has started");
  const ObjectReader& objects = self_of(object).reader->objects();
  Text path = objects.path(objects.global(module, name));
  return PyUnicode_DecodeFSDefaultAndSize(path.data(), path.size());
}

PyObject* start(PyObject* object, PyObject* settings_object) {
  AttachmentObject& self = self_of(object);
  if (!self.reader) return PyErr_Format(PyExc_RuntimeError, "it has started");
  Fields settings(settings_object);
  Options options = options_from(settings);
  Rules rules = rules_from(settings);
  if (settings.failed()) return nullptr;
  try {
    std::unique_ptr<InterpreterReader> reader(std::exchange(self.reader, nullptr));
    self.attachment = new Attachment(std::move(reader), options, std::move(rules));
  } catch (const std::bad_alloc&) {
    return PyErr_NoMemory();
  }
  Py_RETURN_NONE;
}

PyObject* stop(Attachment& attachment, PyObject*) { return attachment.stop(), Py_NewRef(Py_None); }

PyObject* has_stopped(Attachment& attachment, PyObject*) {
  return PyBool_FromLong(attachment.recording().stopped());
}

PyObject* reads_states(Attachment& attachment, PyObject*) {
  return PyBool_FromLong(attachment.reads_states());
}

PyObject* set_metadata(Attachment& attachment, PyObject* arguments) {
  PyObject *key, *value;
  if (!PyArg_ParseTuple(arguments, "UU", &key, &value)) return nullptr;
  attachment.recording().set_metadata(text_of(key), text_of(value));
  Py_RETURN_NONE;
}

PyObject* snapshot(Attachment& attachment, PyObject*) { return snapshot_of(attachment.recording()); }

template <PyObject* (*kMethod)(Attachment&, PyObject*)>
PyObject* once_started(PyObject* object, PyObject* arguments) {
  RecorderLock lock;
  Attachment* attachment = self_of(object).attachment;
  return attachment ? kMethod(*attachment, arguments)
                    : PyErr_Format(PyExc_RuntimeError, "it has not started");
}

PyMethodDef methods[] = {
    {"read_path", read_path, METH_VARARGS},
    {"start", start, METH_O},
    {"stop", once_started<stop>, METH_NOARGS},
    {"has_stopped", once_started<has_stopped>, METH_NOARGS},
    {"reads_states", once_started<reads_states>, METH_NOARGS},
    {"set_metadata", once_started<set_metadata>, METH_VARARGS},
    {"snapshot", once_started<snapshot>, METH_NOARGS},
    {},
};

}  // namespace

PyObject* make_attachment_type() {
  static PyTypeObject type{PyVarObject_HEAD_INIT(nullptr, 0) "proflens.Attachment", sizeof(AttachmentObject)};
  type.tp_flags = Py_TPFLAGS_DEFAULT;
  type.tp_new = create;
  type.tp_dealloc = destroy;
  type.tp_methods = methods;
  return PyType_Ready(&type) == 0 ? Py_NewRef(&type) : nullptr;
}

}  // namespace proflens
