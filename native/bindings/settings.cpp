#include "bindings/settings.h"

#include "log/log_format.h"

namespace proflens {

Options options_from(Fields& settings) {
  Options options{bool(settings.number("cpu_memory")), bool(settings.number("gpu_memory")),
                  bool(settings.number("timeline")),   settings.number("max_nodes"),
                  settings.number("max_events"),       settings.number("max_depth")};
  options.sampled = settings.number("sampled");
  options.sampled_calls = settings.number("sampled_calls");
  options.sampled_memory = settings.number("sampled_memory");
  Ref costs_object = settings.get("costs");
  if (!costs_object) return options;
  Fields costs(costs_object);
  auto cost = [&](const char* name) { return Ticks(costs.number(name)); };
  options.costs = {cost("line"),         cost("call"),  cost("lined_call"),
                   cost("skipped_call"), cost("range"), cost("allocation")};
  return options;
}

Rules rules_from(Fields& settings) {
  return {settings.text("own_folder"),
          settings.text("starting_folder"),
          settings.texts("library_folders"),
          {settings.texts("include_modules"), settings.texts("include_paths")},
          {settings.texts("exclude_modules"), settings.texts("exclude_paths")},
          bool(settings.number("only_chosen")),
          settings.text("root_folder")};
}

PyObject* snapshot_of(Recording& recording, bool with_texts) {
  struct : Sink {
    void write(std::string_view more) override {
      if (!bytes) return;
      Py_ssize_t size = PyByteArray_GET_SIZE(bytes.get());
      if (PyByteArray_Resize(bytes, size + more.size()) != 0) return void(bytes = Ref());
      memcpy(PyByteArray_AS_STRING(bytes.get()) + size, more.data(), more.size());
    }
    Ref bytes{PyByteArray_FromStringAndSize("", 0)};
  } sink;
  LogCursor cursor;
  write_checkpoint(recording, cursor, sink, with_texts);
  return sink.bytes.release();
}

}  // namespace proflens
