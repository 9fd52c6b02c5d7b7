// Reading tensors, arrays and buffers in place. Nothing here needs the GIL, runs Python code or makes an
// object, so it works inside an allocator.
#pragma once

#include <vector>

#include "cpython/interpreter.h"

namespace proflens {

// Where torch keeps things, in bytes from the start of each structure. tensor_layout.py finds them.
struct TensorLayout {
  const PyTypeObject *base_type, *plain_type;
  int implementation;                           // in the Python object
  int storage, autograd, object, sizes, dtype;  // in a TensorImpl
  int data, context;                            // in a StorageImpl
  uintptr_t view_class;                         // the first word of a view's autograd metadata
  int view_base;                                // in that metadata
  int shared_references;  // that C++ adds to a tensor that has views; -1 if the counts are not understood
};

extern Shared<const TensorLayout*> tensor_layout;  // null until torch is imported and understood

enum class Kind { kOther, kTensor, kArray, kPayload };

Kind kind_of(PyObject* value);
uintptr_t block_of(PyObject* value);  // where the whole block starts, also for a view; or 0
uintptr_t payload_of(PyObject* value);

struct ArrayUse {
  PyObject* base;  // or null
  bool owns_data;
  int64_t bytes;  // of its own elements; 0 if that is unknown
};

ArrayUse use_of_array(PyObject* array);

struct Shape {
  Text dtype;  // empty if unknown
  std::vector<int64_t> sizes;
  int64_t bytes = 0;
};

Shape own_shape_of(PyObject* value);
// That of the value or of its base, whichever fills a block of this size.
Shape shape_of(PyObject* value, int64_t size);

// An object, and how many of its references are accounted for.
struct Claim {
  PyObject* object;
  int references;
};

bool is_explained(Claim claim);
// Whether releasing these references frees the block that all of their objects use. Every count on the way
// must be fully explained by them: an alias, a caller, a container or an autograd graph leaves one that is
// not.
bool frees_block(const std::vector<Claim>& claims);

void append_utf8(Text& text, PyObject* string);

}  // namespace proflens
