// An NVTX tool that appends one line for each event to the file named by NVTX_LISTENER_LOG.
// The layouts and numbers are those of NVTX's binary interface for tools.
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

typedef void (*Function)(void);

typedef struct {
  size_t size;
  int (*get_table)(int module, Function*** table, unsigned* count);
} Callbacks;

typedef struct {
  char before_message[40];
  const char* message;  // a registered string is its own handle here
} Attributes;

enum { kCallbacks = 1, kDomainModule = 5 };
enum { kMark = 1, kStart, kEnd, kPush, kPop, kRegisterString = 10, kCreateDomain = 12 };

static int log_file;

static int tell(const char* event, const char* text) {
  dprintf(log_file, "%ld %s %s\n", syscall(SYS_gettid), event, text);
  return 0;
}

static void mark(void* domain, const Attributes* event) { tell("mark", event->message); }
static int push(void* domain, const Attributes* event) { return tell("push", event->message); }
static int pop(void* domain) { return tell("pop", ""); }
static void end(void* domain, uint64_t id) { tell("end", (const char*)id); }
static void* register_string(void* domain, const char* text) { return strdup(text); }
static void* create_domain(const char* name) { return &log_file; }

static uint64_t start(void* domain, const Attributes* event) {
  tell("start", event->message);
  return (uint64_t)event->message;
}

int InitializeInjectionNvtx2(const void* (*get_export_table)(uint32_t)) {
  Function** table;
  unsigned count;
  if (!((const Callbacks*)get_export_table(kCallbacks))->get_table(kDomainModule, &table, &count)) return 0;
  if (!log_file) log_file = open(getenv("NVTX_LISTENER_LOG"), O_WRONLY | O_CREAT | O_APPEND, 0600);
  *table[kMark] = (Function)mark;
  *table[kStart] = (Function)start;
  *table[kEnd] = (Function)end;
  *table[kPush] = (Function)push;
  *table[kPop] = (Function)pop;
  *table[kRegisterString] = (Function)register_string;
  *table[kCreateDomain] = (Function)create_domain;
  return 1;
}
