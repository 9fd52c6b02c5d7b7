#include "python/bytecode.h"

#include <opcode.h>

namespace proflens {
namespace {

std::string_view bytes_of(PyObject* bytes) {
  return {PyBytes_AS_STRING(bytes), size_t(PyBytes_GET_SIZE(bytes))};
}

}  // namespace

std::vector<Instruction> instructions_of(PyCodeObject* code) {
#if !PROFLENS_MONITORING
  bool was_cached = code->_co_code;
#endif
  Ref bytecode(PyCode_GetCode(code));
#if !PROFLENS_MONITORING
  if (!was_cached) Py_CLEAR(code->_co_code);  // or every function that runs would keep a second copy
#endif
  std::vector<Instruction> instructions;
  std::string_view bytes = bytecode ? bytes_of(bytecode) : "";
  unsigned argument = 0;
  for (size_t unit = 0; unit < bytes.size() / 2; ++unit) {
    int opcode = static_cast<unsigned char>(bytes[2 * unit]);
    if (opcode == CACHE) continue;
    argument = argument << 8 | static_cast<unsigned char>(bytes[2 * unit + 1]);
    instructions.push_back({int(unit), opcode, int(argument)});
    if (opcode != EXTENDED_ARG) argument = 0;
  }
  return instructions;
}

// The table is rows of four numbers, six bits to a byte: start, length, handler, and the depth with a
// low bit that says whether the raising position is pushed below the exception.
std::vector<Handler> handlers_of(PyCodeObject* code) {
  std::vector<Handler> handlers;
  int row[4] = {}, column = 0;
  for (unsigned char byte : bytes_of(code->co_exceptiontable)) {
    row[column] = row[column] << 6 | (byte & 63);
    if (byte & 64) continue;
    if (column == 3) handlers.push_back({row[2], (row[3] >> 1) + (row[3] & 1) + 1});
    row[column = (column + 1) % 4] = 0;
  }
  return handlers;
}

}  // namespace proflens
