// The blocks inside pandas frames and Arrow tables, and which variables alone keep each alive.
//
// It is a trial release: the variables' references are taken off the counts of Python's objects and of
// Arrow's shared pointers, and whatever falls to zero passes that on. Nothing is changed or called, so it
// works inside an allocator, under a PythonPause.
#pragma once

#include <vector>

#include "cpython/interpreter.h"
#include "platform/process_memory.h"
#include "support/flat_map.h"

namespace proflens {

// Where a record batch keeps the arrays that it has handed out, which differs by version. It is 0, and Arrow
// is left alone, until arrow_layout.py has read known tables through fault-safe copies.
inline Shared<int> arrow_batch_cache;

bool is_of_arrow(PyObject* value);
bool is_data_frame(PyObject* value);
bool holds_data_frames(PyObject* value);  // it is one, or a list, tuple or dict of nothing else

class FrameGraph {
 public:
  using Roots = uint64_t;  // a bit for each call of `add`
  static constexpr size_t kMostRoots = 64;

  struct Part {
    uintptr_t block;
    size_t root;     // the first that reaches it
    Roots owners;    // releasing these frees it; none if there is any doubt
    int64_t viewed;  // the bytes of it that the frame shows, if it has only a view; else 0
  };

  explicit FrameGraph(ProcessMemory arrow_memory = ProcessMemory::trusted(),
                      int batch_cache = arrow_batch_cache)
      : memory_(arrow_memory), batch_cache_(batch_cache) {}
  void add(PyObject* value, int hold);  // `hold` is as in a Slot
  std::vector<Part> parts();

 private:
  enum class Type { kPython, kTable, kBatch, kChunks, kArray, kData, kBuffer };

  struct Node {
    uintptr_t address;
    Type type;
    int64_t count;  // of the references that are still unexplained
    size_t root;
    int depth;
    Roots released_by = 0;
    size_t first_edge = 0, end_edge = 0;
    uintptr_t block = 0;
    bool owns_block = false;
    int64_t viewed = 0;
  };

  Node* reach(uintptr_t key, const Node& made);
  void reach_object(PyObject* object);
  void reach_shared(uintptr_t pointer, Type type);
  void reach_each(uintptr_t vector, Type type);
  void expand_object(PyObject* object);
  void expand_arrow(uintptr_t address, Type type);
  bool is_noticed(const Node& node);

  const ProcessMemory memory_;
  const int batch_cache_;
  std::vector<Node> nodes_;
  std::vector<size_t> edges_;
  FlatMap<size_t> positions_;  // in `nodes_`, from 1
  size_t roots_ = 0, expanding_ = 0;
};

}  // namespace proflens
