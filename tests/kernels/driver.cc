// Calls kernels as XLA would, with no Python around them: for sanitizers, and for other processors.
//
// Standard input has any number of calls, as int64s and raw arrays: the kernel's number, the number
// of threads, and then its inputs, attributes and outputs. Each of those lists has a length, and
// each array a size of an item, a rank, a shape and, but for outputs, its bytes. Standard output
// gets the outputs' bytes.
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <thread>
#include <vector>

#include "kernels.h"

static int64_t threads;
static std::vector<std::thread> pool;
static int futures;  // Made, and not yet set.

static int64_t number() {
  int64_t value;
  if (fread(&value, sizeof value, 1, stdin) != 1) exit(0);
  return value;
}

struct Given {
  std::vector<int64_t> shape;
  std::vector<char> bytes;  // Of its exact size, so that the sanitizer sees any step past its end.
  XLA_FFI_Buffer buffer = {};
  XLA_FFI_Array attribute = {};

  explicit Given(bool has_bytes) {
    int64_t item = number(), count = 1;
    shape.resize(number());
    for (int64_t& side : shape) count *= side = number();
    bytes.assign(item * count, -1);  // As floats, NaN.
    if (has_bytes && fread(bytes.data(), item, count, stdin) != size_t(count)) abort();
    buffer.dtype = item == 1 ? XLA_FFI_DataType_U8 : XLA_FFI_DataType_F32;
    buffer.data = attribute.data = bytes.data();
    buffer.rank = shape.size(), buffer.dims = shape.data(), attribute.size = count;
  }
};

int main() {
  XLA_FFI_Api api = {};
  api.XLA_FFI_ThreadPool_NumThreads = [](auto* args) -> XLA_FFI_Error* {
    *args->num_threads = threads;
    return nullptr;
  };
  api.XLA_FFI_ThreadPool_Schedule = [](auto* args) -> XLA_FFI_Error* {
    pool.emplace_back(args->task, args->data);
    return nullptr;
  };
  api.XLA_FFI_Future_Create = [](auto* args) -> XLA_FFI_Error* {
    futures++, args->future = reinterpret_cast<XLA_FFI_Future*>(&futures);
    return nullptr;
  };
  api.XLA_FFI_Future_SetAvailable = [](auto*) -> XLA_FFI_Error* {
    futures--;
    return nullptr;
  };
  while (true) {
    XLA_FFI_Handler* kernel = drqv2_function(number(), 0);
    threads = number();
    std::deque<Given> lists[3];
    std::vector<void*> pointers[3];
    for (int list = 0; list < 3; list++)
      for (int64_t left = number(); left; left--) {
        Given& given = lists[list].emplace_back(list < 2);
        pointers[list].push_back(list == 1 ? static_cast<void*>(&given.attribute) : &given.buffer);
      }
    XLA_FFI_CallFrame frame = {};
    frame.api = &api, frame.args.args = pointers[0].data(), frame.attrs.attrs = pointers[1].data();
    frame.rets.rets = pointers[2].data(), frame.rets.size = pointers[2].size();
    if (kernel(&frame)) abort();
    for (; !pool.empty(); pool.pop_back()) pool.back().join();
    if (futures) abort();
    for (Given& output : lists[2]) fwrite(output.bytes.data(), 1, output.bytes.size(), stdout);
  }
}
