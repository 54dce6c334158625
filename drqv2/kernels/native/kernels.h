// Every kernel, in the order of NAMES in library.py.
#pragma once
#include "dense.h"
#include "encoder.h"
#include "pixels.h"
#include "units.h"

extern "C" XLA_FFI_Handler* drqv2_function(int number, uint64_t madvise) {
  using namespace drqv2;
  advise = reinterpret_cast<decltype(advise)>(madvise);
  XLA_FFI_Handler* const handlers[] = {handle<EncoderForward>, handle<EncoderGradient>,
                                       handle<Dense>, handle<Stack>, handle<Shift>,
                                       handle<Standardize>, handle<StandardizeChange>, handle<Elu>};
  return handlers[number];
}
