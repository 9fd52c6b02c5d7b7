#include "inspector/values.h"

#include <algorithm>
#include <cstring>

#include "hooks/allocators.h"

namespace proflens {

Shared<const TensorLayout*> tensor_layout;

namespace {

// The starts of numpy's structures, which its ABI fixes.
struct Dtype {
  PyObject head;
  PyTypeObject* scalar_type;
  char kind;
};

struct Array {
  PyObject head;
  char* data;
  int dimensions;
  Py_ssize_t *sizes, *strides;
  PyObject* base;
  Dtype* dtype;
  int flags;
};

constexpr int kContiguous = 1 | 2, kOwnsData = 4;  // of an array's flags
constexpr size_t kInlineSizes = 5;                 // torch keeps any more elsewhere
constexpr int kUseCount = 8;                       // in a c10::intrusive_ptr_target

const Array& as_array(PyObject* value) { return *reinterpret_cast<const Array*>(value); }
bool is_ndarray(const PyTypeObject* type) { return strcmp(type->tp_name, "numpy.ndarray") == 0; }

PyObject* base_array_of(PyObject* array) {
  PyObject* base = as_array(array).base;
  return base && kind_of(base) == Kind::kArray ? base : nullptr;
}

PyObject* last_base_of(PyObject* array) {
  while (PyObject* base = base_array_of(array)) array = base;
  return array;
}

// Other threads change some of torch's fields without the GIL.
template <typename Field = uintptr_t>
Field field(uintptr_t start, int offset) {
  return __atomic_load_n(reinterpret_cast<const Field*>(start + offset), __ATOMIC_RELAXED);
}

// A c10::TensorImpl.
struct Tensor {
  static Tensor of(PyObject* value) { return {field(uintptr_t(value), tensor_layout->implementation)}; }
  uintptr_t storage() const { return address ? field(address, tensor_layout->storage) : 0; }
  Tensor base() const {
    uintptr_t autograd = field(address, tensor_layout->autograd);
    bool is_view = autograd && field(autograd, 0) == tensor_layout->view_class;
    return {is_view ? field(autograd, tensor_layout->view_base) : 0};
  }
  // Older versions set the low bit when the object no longer counts as one of the tensor's users.
  PyObject* object() const {
    uintptr_t word = field(address, tensor_layout->object);
    return word & 1 ? nullptr : reinterpret_cast<PyObject*>(word);
  }

  uintptr_t address;
};

Shape shape_of(Tensor tensor) {
  const TensorLayout& layout = *tensor_layout;
  size_t dimensions = tensor.address ? field(tensor.address, layout.sizes - 8) : SIZE_MAX;
  const char* dtype =
      dimensions <= kInlineSizes ? dtype_name(field<uint16_t>(tensor.address, layout.dtype)) : nullptr;
  if (!dtype) return {};
  int bits = atoi(dtype + strcspn(dtype, "123456789"));
  Shape shape{dtype, {}, std::max(bits / 8, 1)};
  for (size_t index = 0; index < dimensions; ++index) {
    shape.sizes.push_back(field<int64_t>(tensor.address, layout.sizes + 8 * index));
    if (__builtin_mul_overflow(shape.bytes, shape.sizes.back(), &shape.bytes)) return {};
  }
  return shape;
}

Shape shape_of(const Array& array) {
  if (!(array.flags & kContiguous) || !array.dimensions) return {};
  std::string_view name = array.dtype->scalar_type->tp_name;
  name = name.substr(name.rfind('.') + 1);
  Shape shape{Text(name.substr(0, name.find_last_not_of('_') + 1)),
              {array.sizes, array.sizes + array.dimensions}};
  for (int axis = 0; axis < array.dimensions; ++axis) {
    if (array.sizes[axis] != 1) shape.bytes = std::max(shape.bytes, array.sizes[axis] * array.strides[axis]);
  }
  return shape;
}

// An array or a TensorImpl that uses a block, directly or as the base of views.
struct User {
  uintptr_t address;
  int references = 0, views = 0;
};

template <typename BaseOf>
void add_bases(std::vector<User>& users, BaseOf base_of) {
  for (size_t index = 0; index < users.size(); ++index) {
    uintptr_t base = base_of(users[index].address);
    if (!base) continue;
    auto known = std::find_if(users.begin(), users.end(), [&](User& user) { return user.address == base; });
    (known == users.end() ? users.emplace_back(User{base}) : *known).views += 1;
  }
}

bool frees_array(const std::vector<Claim>& claims) {
  std::vector<User> users;
  for (auto [object, references] : claims) users.push_back({uintptr_t(object), references});
  add_bases(users,
            [](uintptr_t user) { return uintptr_t(base_array_of(reinterpret_cast<PyObject*>(user))); });
  int owners = 0;
  for (auto [address, references, views] : users) {
    auto* object = reinterpret_cast<PyObject*>(address);
    if (!is_ndarray(Py_TYPE(object)) || !is_explained({object, references + views})) return false;
    if (strchr("OVT", as_array(object).dtype->kind)) return false;  // its items may refer to more
    owners += bool(as_array(object).flags & kOwnsData);
  }
  return owners == 1;
}

bool frees_storage(const std::vector<Claim>& claims) {
  const TensorLayout& layout = *tensor_layout;
  if (layout.shared_references < 0) return false;
  std::vector<User> users;
  for (auto [object, references] : claims) {
    if (Tensor::of(object).object() != object) return false;
    users.push_back({Tensor::of(object).address, references});
  }
  add_bases(users, [](uintptr_t user) { return Tensor{user}.base().address; });
  uintptr_t storage = Tensor{users[0].address}.storage();
  for (auto [address, references, views] : users) {
    PyObject* object = Tensor{address}.object();
    if (Tensor{address}.storage() != storage || field<int32_t>(address, kUseCount) != views + bool(object))
      return false;
    if (object && (Py_TYPE(object) != layout.plain_type ||
                   !is_explained({object, references + (views ? layout.shared_references : 0)}))) {
      return false;
    }
  }
  // A storage that will free its data holds the address twice, as data and as the deleter's argument. One
  // that borrows it, from numpy or DLPack, holds it once.
  return field<uint32_t>(storage, kUseCount) == users.size() &&
         field(storage, layout.context) == field(storage, layout.data);
}

}  // namespace

Kind kind_of(PyObject* value) {
  constexpr unsigned long kWithPayload = Py_TPFLAGS_BYTES_SUBCLASS | Py_TPFLAGS_UNICODE_SUBCLASS |
                                         Py_TPFLAGS_LIST_SUBCLASS | Py_TPFLAGS_DICT_SUBCLASS;
  if (Py_TYPE(value)->tp_flags & kWithPayload) return Kind::kPayload;
  const TensorLayout* layout = tensor_layout;
  for (const PyTypeObject* type = Py_TYPE(value); type && type->tp_base; type = type->tp_base) {
    if (layout && type == layout->base_type) return Kind::kTensor;
    if (type == &PyByteArray_Type || type == &PySet_Type) return Kind::kPayload;
    if (type->tp_name[0] == 'n' && is_ndarray(type)) return Kind::kArray;
  }
  return Kind::kOther;
}

uintptr_t payload_of(PyObject* value) {
  const void* address = nullptr;
  if (PyBytes_CheckExact(value) || PyUnicode_CheckExact(value)) return uintptr_t(value);
  if (PyList_Check(value)) return uintptr_t(reinterpret_cast<PyListObject*>(value)->ob_item);
  if (PyDict_Check(value)) return uintptr_t(reinterpret_cast<PyDictObject*>(value)->ma_keys);
  if (PyAnySet_Check(value)) address = reinterpret_cast<PySetObject*>(value)->table;
#if PY_MINOR_VERSION >= 15
  if (PyByteArray_Check(value)) address = reinterpret_cast<PyByteArrayObject*>(value)->ob_bytes_object;
#else
  if (PyByteArray_Check(value)) address = reinterpret_cast<PyByteArrayObject*>(value)->ob_bytes;
#endif
  return uintptr_t(address);
}

uintptr_t block_of(PyObject* value) {
  switch (kind_of(value)) {
    case Kind::kTensor: {
      uintptr_t storage = Tensor::of(value).storage();
      return storage ? field(storage, tensor_layout->data) : 0;
    }
    case Kind::kArray: {
      const Array& owner = as_array(last_base_of(value));
      return owner.base && kind_of(owner.base) != Kind::kOther ? block_of(owner.base) : uintptr_t(owner.data);
    }
    case Kind::kPayload: return payload_of(value);
    default: return 0;
  }
}

ArrayUse use_of_array(PyObject* value) {
  const Array& array = as_array(value);
  const char* dtype = array.dtype->scalar_type->tp_name;
  int64_t bytes = atoi(dtype + strcspn(dtype, "123456789")) / 8;
  for (int axis = 0; axis < array.dimensions; ++axis) {
    if (__builtin_mul_overflow(bytes, array.sizes[axis], &bytes)) bytes = 0;
  }
  return {array.base, bool(array.flags & kOwnsData), bytes};
}

Shape own_shape_of(PyObject* value) {
  Kind kind = kind_of(value);
  return kind == Kind::kTensor  ? shape_of(Tensor::of(value))
         : kind == Kind::kArray ? shape_of(as_array(value))
                                : Shape();
}

Shape shape_of(PyObject* value, int64_t size) {
  // A GPU's allocator rounds sizes up.
  auto fills = [&](const Shape& shape) { return size / 2 < shape.bytes && shape.bytes <= size; };
  Shape shape = own_shape_of(value);
  if (fills(shape)) return shape;
  if (kind_of(value) == Kind::kTensor) shape = shape_of(Tensor::of(value).base());
  if (kind_of(value) == Kind::kArray) shape = own_shape_of(last_base_of(value));
  return fills(shape) ? shape : Shape();
}

bool is_explained(Claim claim) {
  Py_ssize_t weak_references = Py_TYPE(claim.object)->tp_weaklistoffset;
  return Py_REFCNT(claim.object) == claim.references &&
         !(weak_references && field(uintptr_t(claim.object), weak_references));
}

bool frees_block(const std::vector<Claim>& claims) {
  PyObject* first = claims[0].object;
  Kind kind = kind_of(first);
  for (const Claim& claim : claims) {
    if (kind_of(claim.object) != kind) return false;
  }
  if (kind == Kind::kArray) return frees_array(claims);
  if (kind == Kind::kTensor) return frees_storage(claims);
  bool is_buffer = PyBytes_CheckExact(first) || PyByteArray_CheckExact(first) || PyUnicode_CheckExact(first);
  return is_buffer && claims.size() == 1 && is_explained(claims[0]);
}

void append_utf8(Text& text, PyObject* string) {
  for (Py_ssize_t index = 0; index < PyUnicode_GET_LENGTH(string); ++index) {
    Py_UCS4 point = PyUnicode_READ_CHAR(string, index);
    int more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
    text += char((more ? 0xff80 >> more : 0) | point >> 6 * more);
    while (more--) text += char(0x80 | (point >> 6 * more & 0x3f));
  }
}

}  // namespace proflens
