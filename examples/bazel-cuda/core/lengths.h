#pragma once

#include <cstddef>

namespace demo {

// Throws std::invalid_argument unless the two are equal.
void require_same_length(std::size_t x, std::size_t y);

}  // namespace demo
