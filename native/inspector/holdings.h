// The large blocks that a thread's variables hold at one moment, directly, in a small container or in a
// data frame.
#pragma once

#include <optional>
#include <tuple>

#include "cpython/frame_slots.h"
#include "inspector/data_frames.h"
#include "inspector/values.h"
#include "profile/recording.h"
#include "profile/thread_stack.h"

namespace proflens {

struct Variable {
  uint32_t function;
  int line;      // the one that its frame was running
  bool settled;  // else that line may have assigned it already
  Text name;

  auto key() const { return std::tie(function, line, settled, name); }
  bool operator<(const Variable& other) const { return key() < other.key(); }
};

bool is_script(const RunningFrame& frame);  // other modules can read the globals of any other

// A dictionary's key may be private data, so a name shows it only if the user's source does.
class PublicKeys {
 public:
  explicit PublicKeys(const Recording& recording) : recording_(recording) {}
  bool has(PyObject* key);

 private:
  struct Answer {
    size_t sources_read = 0;
    bool found = false;
  };

  const Recording& recording_;
  std::map<Text, Answer> answers_;
};

// It borrows the program's objects, so it must not outlive the PythonPause that it was made under.
class Holdings {
 public:
  struct Block : LiveBlock {
    Text name;
    Shape shape;
    std::vector<Variable> owners;  // the variables whose release frees it; none if there is any doubt
    bool is_barely_viewed;         // its variable shows only a small part of it
  };

  Holdings(AllocationTracker& tracker, PublicKeys& keys, bool settled)
      : tracker_(tracker), keys_(keys), settled_(settled) {}
  // While other threads may run, only the variables of functions can be read.
  void add(const UserFrame& frame, bool paused);
  std::vector<Block> blocks();  // the largest first

 private:
  // One way from a variable to a value.
  struct Reference {
    LiveBlock block;
    PyObject* value;
    const UserFrame* frame;
    PyObject* name;
    int hold;  // as in a Slot, and also -1 for a variable that no edit may touch
    PyObject *container = nullptr, *key = nullptr;
    Py_ssize_t index = 0;
  };

  void add_value(Reference reference);
  void add_items(Reference variable);
  void add_blocks_of_data_frames(std::vector<Block>& blocks) const;
  Variable variable_of(const Reference& reference) const;
  Text name_of(const Reference& reference);
  std::vector<Variable> owners_of(const Reference* first, const Reference* end) const;

  AllocationTracker& tracker_;
  PublicKeys& keys_;
  const bool settled_;
  std::vector<Reference> references_, data_frames_;
};

}  // namespace proflens
