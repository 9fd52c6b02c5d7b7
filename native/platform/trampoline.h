// A wrapper that leaves the return address alone, for functions such as dlopen that ask who called them.
#pragma once

// Defines the function `name`. It passes its two arguments to `before`, and then jumps with them to the
// function that `before` returns. Declare both as extern "C".
#define PROFLENS_TRAMPOLINE(name, before)                                                         \
  asm(".pushsection .text\n.p2align 4\n.globl " #name "\n.hidden " #name "\n.type " #name         \
      ", %function\n" #name ":\n" PROFLENS_TRAMPOLINE_CODE(#before) ".size " #name ", . - " #name \
                                                                    "\n.popsection")

// clang-format off
#ifdef __x86_64__
#define PROFLENS_TRAMPOLINE_CODE(before) \
  "endbr64\n push %rdi\n push %rsi\n push %rsi\n call " before "\n pop %rsi\n pop %rsi\n pop %rdi\n jmp *%rax\n"
#else
#define PROFLENS_TRAMPOLINE_CODE(before) \
  "hint 34\n stp x0, x1, [sp, -32]!\n str x30, [sp, 16]\n bl " before "\n mov x16, x0\n" \
  "ldr x30, [sp, 16]\n ldp x0, x1, [sp], 32\n br x16\n"
#endif
// clang-format on
