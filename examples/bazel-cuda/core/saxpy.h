#pragma once

#include <vector>

namespace demo {

// a * x + y, item by item.
std::vector<float> saxpy(float a, const std::vector<float>& x, std::vector<float> y);

}  // namespace demo
