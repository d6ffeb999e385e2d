#pragma once

#include "pipeline/classify/program.h"

// The kernels compile their own copies, each for its instruction set.
namespace weir::classify::one_word {
#include "pipeline/classify/hashes.inc"
}
