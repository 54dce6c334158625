// Warp's compiler has no system headers, and XLA's header asks for this one.
#pragma once
typedef __SIZE_TYPE__ size_t;
#define offsetof __builtin_offsetof
