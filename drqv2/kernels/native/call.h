// XLA's side of a kernel: its arguments, its memory, and the threads that share its work.
#pragma once
#include "product.h"
#include "xla/ffi/api/c_api.h"

namespace drqv2 {

struct Array {
  void* data;
  const int64_t* shape;
  float* floats() const { return static_cast<float*>(data); }
  uint8_t* bytes() const { return static_cast<uint8_t*>(data); }
};

// The Python side has checked the types and the shapes.
struct Call {
  XLA_FFI_CallFrame* frame;

  long outputs() const { return frame->rets.size; }
  Array input(long index) const { return array(frame->args.args[index]); }
  Array output(long index) const { return array(frame->rets.rets[index]); }

  // Attributes are one-dimensional arrays, in the alphabetical order of their names.
  template <class T>
  const T* attribute(long index) const {
    return static_cast<const T*>(list(index).data);
  }
  long attribute_size(long index) const { return list(index).size; }

 private:
  const XLA_FFI_Array& list(long i) const {
    return *static_cast<XLA_FFI_Array*>(frame->attrs.attrs[i]);
  }
  static Array array(void* buffer) {
    return {static_cast<XLA_FFI_Buffer*>(buffer)->data, static_cast<XLA_FFI_Buffer*>(buffer)->dims};
  }
};

// Hands out places in a block of floats that is allocated afterwards, each on a cache line.
struct Layout {
  long size = 0;
  long reserve(long count) {
    long place = size;
    size += divide_up(count, 16) * 16;
    return place;
  }
};

// What a kernel is. It cuts its work into `parts` by the shapes alone, and no part depends on
// another, so the number of threads cannot change a result. It also has:
//   void read(const Call&)                  sets these fields, and keeps the arrays' addresses
//   void work(long part, float* scratch)    runs on any thread
struct Kernel {
  long parts = 0;
  Layout shared_layout, scratch_layout;  // For the whole call, and for each thread.
  float* shared = nullptr;
  void prepare() {}  // Before any part.
  void finish() {}   // After the last.
};

// A call's memory. The last block is kept for the next call, since malloc is slow with large ones.
struct Memory {
  long bytes;
  static inline Memory* spare;  // Atomic.

  static Memory* swap(Memory* with) { return __atomic_exchange_n(&spare, with, __ATOMIC_ACQ_REL); }

  static void* take(long bytes) {
    Memory* block = swap(nullptr);
    if (block && block->bytes >= bytes) return block + 1;
    __builtin_free(block);
    if (!(block = static_cast<Memory*>(__builtin_malloc(sizeof(Memory) + bytes)))) return nullptr;
    block->bytes = bytes;
    return block + 1;
  }

  static void give_back(void* taken) {
    Memory* block = static_cast<Memory*>(taken) - 1;
#ifndef __SANITIZE_ADDRESS__  // It must see each call's own size.
    block = swap(block);
#endif
    __builtin_free(block);
  }
};

// No thread ever waits for another. Whichever ends the last part tells XLA, through a future.
template <class K>
struct Team {
  K kernel;
  const XLA_FFI_Api* api;
  XLA_FFI_Future* future;
  float* scratch;
  long joined, started, ended, members;  // Atomic.

  static long add(long& counter, long change) {
    return __atomic_fetch_add(&counter, change, __ATOMIC_ACQ_REL);
  }

  static void join(void* self) {
    Team& team = *static_cast<Team*>(self);
    K& kernel = team.kernel;
    float* scratch = team.scratch + add(team.joined, 1) * kernel.scratch_layout.size;
    for (long part; (part = add(team.started, 1)) < kernel.parts;) {
      kernel.work(part, scratch);
      if (add(team.ended, 1) + 1 < kernel.parts) continue;
      kernel.finish();
      XLA_FFI_Future_SetAvailable_Args done = {sizeof done, nullptr, team.future};
      if (team.future) team.api->XLA_FFI_Future_SetAvailable(&done);
    }
    if (add(team.members, -1) == 1) Memory::give_back(self);
  }
};

inline bool succeeded(const XLA_FFI_Api* api, XLA_FFI_Error* error) {
  XLA_FFI_Error_Destroy_Args destroy = {sizeof destroy, nullptr, error};
  if (error) api->XLA_FFI_Error_Destroy(&destroy);
  return !error;
}

// XLA's pool has a thread for each core that the process was given.
inline long threads_for(XLA_FFI_CallFrame* frame, long parts) {
  int64_t threads = 1;
  XLA_FFI_ThreadPool_NumThreads_Args ask = {sizeof ask, nullptr, frame->ctx, &threads};
  if (parts > 1) succeeded(frame->api, frame->api->XLA_FFI_ThreadPool_NumThreads(&ask));
  return most(least(threads, parts), 1);
}

// Linux's madvise, or null. Warp's linker does not offer it, so Python hands it over.
inline int (*advise)(long address, size_t length, int advice);

// XLA maps its temporary arrays anew for each call. Faulting them in by pages of 4 kB would take a
// quarter of the paper's update.
inline void ask_for_huge_pages(const XLA_FFI_Buffer& buffer) {
  constexpr long kHugePage = 2 << 20, kAdviceForHugePages = 14;
  long bytes = buffer.dtype == XLA_FFI_DataType_F32 ? 4 : 1;
  for (long axis = 0; axis < buffer.rank; axis++) bytes *= buffer.dims[axis];
  const long address = reinterpret_cast<long>(buffer.data);
  const long first = address / kHugePage, end = divide_up(address + bytes, kHugePage);
  if (advise && bytes >= kHugePage)
    advise(first * kHugePage, (end - first) * kHugePage, kAdviceForHugePages);
}

template <class K>
XLA_FFI_Error* handle(XLA_FFI_CallFrame* frame) {
  const XLA_FFI_Api* api = frame->api;
  if (frame->extension_start && frame->extension_start->type == XLA_FFI_Extension_Metadata) {
    auto* metadata =
        reinterpret_cast<XLA_FFI_Metadata_Extension*>(frame->extension_start)->metadata;
    metadata->api_version = {XLA_FFI_Api_Version_STRUCT_SIZE, nullptr, XLA_FFI_API_MAJOR,
                             XLA_FFI_API_MINOR};
    metadata->traits = 0;
    return nullptr;
  }
  K kernel;
  kernel.read(Call{frame});
  if (kernel.parts == 0) return nullptr;
  for (long i = 0; i < frame->rets.size; i++)
    ask_for_huge_pages(*static_cast<XLA_FFI_Buffer*>(frame->rets.rets[i]));
  long threads = threads_for(frame, kernel.parts);
  long floats = kernel.shared_layout.size + threads * kernel.scratch_layout.size;
  auto* team = static_cast<Team<K>*>(Memory::take(sizeof(Team<K>) + 64 + 4 * floats));
  if (!team) {
    XLA_FFI_Error_Create_Args error = {sizeof error, nullptr, "A CPU kernel is out of memory.",
                                       XLA_FFI_Error_Code_RESOURCE_EXHAUSTED};
    return api->XLA_FFI_Error_Create(&error);
  }
  kernel.shared = reinterpret_cast<float*>((reinterpret_cast<size_t>(team + 1) + 63) / 64 * 64);
  kernel.prepare();
  XLA_FFI_Future_Create_Args create = {sizeof create, nullptr, nullptr};
  if (threads > 1 && !succeeded(api, api->XLA_FFI_Future_Create(&create))) threads = 1;
  *team = {kernel, api, create.future, kernel.shared + kernel.shared_layout.size, 0, 0, 0, threads};
  frame->future = create.future;
  for (long helper = 1; helper < threads; helper++) {
    XLA_FFI_ThreadPool_Schedule_Args task = {sizeof task, nullptr, frame->ctx, Team<K>::join, team};
    if (!succeeded(api, api->XLA_FFI_ThreadPool_Schedule(&task))) Team<K>::add(team->members, -1);
  }
  Team<K>::join(team);
  return nullptr;
}

}  // namespace drqv2
