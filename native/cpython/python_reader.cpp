#include "cpython/python_reader.h"

#include <unistd.h>

namespace proflens {
namespace {

constexpr size_t kMostCodes = 20'000, kMostThreads = 100'000;
constexpr int kModuleKeys = 24;  // a module's own names come first among its globals

}  // namespace

PythonReader::PythonReader(const ProcessMemory& memory)
    : objects_(memory), static_memory_(ProcessMemory::trusted()), made_in_(getpid()) {
  note_interpreter();
}

PythonReader::PythonReader(const ProcessMemory& memory, const InterpreterAddresses& at)
    : objects_(memory, at), static_memory_(memory), made_in_(getpid()) {}

// Never destroyed, since a signal may still arrive. A forked child leaves its parent's alone.
PythonReader& PythonReader::of_this_process() {
  static PythonReader* reader = nullptr;
  watch_code_deaths();
  if (!reader || reader->made_in_ != getpid()) reader = new PythonReader(ProcessMemory(getpid()));
  return *reader;
}

const PythonReader& PythonReader::under_gil() {
  static const PythonReader& reader = *new PythonReader(ProcessMemory::trusted());
  return reader;
}

GilState PythonReader::read_gil() const {
  uintptr_t holder;
  int locked, collecting;
  ProcessMemory::Piece pieces[] = {
      {PROFLENS_FIELD(at_.gil, _gil_runtime_state, last_holder), &holder, sizeof holder},
      {PROFLENS_FIELD(at_.gil, _gil_runtime_state, locked), &locked, sizeof locked},
      {at_.collecting, &collecting, sizeof collecting}};
  if (!static_memory_.read(pieces, 3)) return {};
  if (locked > 0) return {holder, collecting != 0};  // a free-threaded build can switch it on, too
  holder = at_.world_stopper ? static_memory_.word(at_.world_stopper) : 0;
  return holder ? GilState{holder, collecting != 0, true} : GilState{};
}

#ifdef Py_GIL_DISABLED
bool PythonReader::is_attached(uintptr_t thread) const {
  int state;
  return memory_.read(PROFLENS_FIELD(thread, PyThreadState, state), state) && state == _Py_THREAD_ATTACHED;
}
#endif

bool PythonReader::is_part_of_gil(uintptr_t address) const {
  return address - at_.gil < sizeof(_gil_runtime_state);
}

// An id is taken a moment before its thread is linked in.
uint64_t PythonReader::threads_version() const {
  uintptr_t words[2] = {};
  static_assert(offsetof(PyInterpreterState, threads.head) ==
                offsetof(PyInterpreterState, threads.next_unique_id) + 8);
  static_memory_.read(at_.first_thread - 8, words);
  return words[0] << 40 ^ words[1];
}

bool PythonReader::read_threads(std::vector<PythonThread>& threads) const {
  uintptr_t address = memory_.word(at_.first_thread);
  for (PyThreadState state; address; address = uintptr_t(state.next)) {
    if (threads.size() >= kMostThreads || !memory_.read(address, state)) return false;
    if (uintptr_t(state.interp) != at_.interpreter || !state.id) return false;
    threads.push_back({address, state.id, int(state.native_thread_id)});
  }
  return true;
}

PythonThread PythonReader::own_thread() const {
  const PyThreadState* state = PyGILState_GetThisThreadState();
  return {uintptr_t(state), state ? state->id : 0, this_system_id()};
}

const Code* PythonReader::code_of(const RawFrame& frame) {
  if (!frame.code) return nullptr;
  std::unique_ptr<Code>* known = codes_.find(frame.code);
  if (!known || (*known)->generation != generation_of(frame.code).load()) {
    // Where nothing else can be read, frames come only from their own thread, which keeps their code alive.
    std::optional<Code> code =
        (memory_.is_readable() ? objects_ : ObjectReader(ProcessMemory::trusted())).code(frame.code, true);
    if (!code) return nullptr;
    code->serial = ++last_serial_;
    if (codes_.size() >= kMostCodes) codes_ = {};
    *(known = &codes_[frame.code]) = std::make_unique<Code>(std::move(*code));
  }
  // Before 3.13, a frame that has not begun points just below its first instruction.
  return frame.instruction + 2 - (*known)->instructions < 2 * (*known)->returns.size() + 2 ? known->get()
                                                                                           : nullptr;
}

ModuleNames PythonReader::module_of(const RawFrame& frame) const {
  ModuleNames module{objects_.text(objects_.item(frame.globals, "__name__", kModuleKeys)),
                     objects_.path(objects_.item(frame.globals, "__file__", kModuleKeys))};
  uintptr_t spec = objects_.item(frame.globals, "__spec__", kModuleKeys);
  module.has_spec = spec && spec != at_(Py_None);
  // A spawned worker has its parent's main module under the second name.
  if (module.has_spec && (module.name == "__main__" || module.name == "__mp_main__"))
    module.imported_as = objects_.text(objects_.attribute(spec, "name"));
  return module;
}

Text PythonReader::function_name_of(const RawFrame& frame) const {
  PyFunctionObject function;
  if (!objects_.is_a(frame.function, &PyFunction_Type) || !memory_.read(frame.function, function)) return {};
  // A decorator's wrappers share their code, and each bears the name of what it wraps.
  if (uintptr_t(function.func_code) != frame.code ||
      objects_.item(uintptr_t(function.func_dict), "__wrapped__", 64))
    return {};
  return objects_.text(uintptr_t(function.func_qualname));
}

Text PythonReader::first_argument_of(const RawFrame& frame) const { return objects_.text(frame.first_local); }

Text PythonReader::text_in_linecache(const Text& file) const {
  // Finding the module takes long from outside. Under the GIL a stale address could fault.
  if (!linecache_ || memory_.is_trusted()) linecache_ = objects_.global("linecache", "cache");
  std::vector<uintptr_t> entry = objects_.items(objects_.item(linecache_, file, -4096));
  if (entry.size() != 4) return {};
  Text text = "\xef\xbb\xbf";  // says that it is UTF-8, whatever its coding comment claims
  for (uintptr_t line : objects_.items(entry[2])) {
    text += objects_.text(line);
    if (text.back() != '\n') text += '\n';
  }
  return text;
}

// The first call only notes what is there.
std::vector<Text> PythonReader::newly_imported_files() {
  std::vector<Text> files;
  bool is_first = !modules_seen_.size();
  if (modules_seen_.size() > kMostCodes) modules_seen_ = {};
  for (auto [name, module] : objects_.modules()) {
    if (!module || std::exchange(modules_seen_[module], true) || is_first) continue;
    Text package = objects_.text(name);
    package.resize(std::min(package.find('.'), package.size()));
    if (installed_packages_.count(package)) continue;  // torch alone has thousands of modules
    Text file = objects_.path(objects_.item(objects_.globals_of(module), "__file__", kModuleKeys));
    file.find("/site-packages/") != Text::npos ? void(installed_packages_.insert(package))
                                               : files.push_back(file);
  }
  return files;
}

// A thread of `threading` begins in Thread._bootstrap(self).
ThreadInfo PythonReader::thread_started_by(const RawFrame& outermost) const {
  uintptr_t name = memory_.word(PROFLENS_FIELD(outermost.code, PyCodeObject, co_qualname));
  if (objects_.text(name) != "Thread._bootstrap") return {};
  return {objects_.text(objects_.attribute(outermost.first_local, "_name")),
          objects_.attribute(outermost.first_local, "_daemonic") == at_(Py_True)};
}

uintptr_t PythonReader::context_around(uintptr_t context) const {
  return memory_.word(PROFLENS_FIELD(context, PyContext, ctx_prev));
}

}  // namespace proflens
