#include "core/lengths.h"

#include <stdexcept>
#include <string>

namespace demo {

void require_same_length(std::size_t x, std::size_t y) {
  if (x != y) {
    throw std::invalid_argument("x has " + std::to_string(x) + " items and y has " + std::to_string(y));
  }
}

}  // namespace demo
