#pragma once

#include <vector>

namespace demo {

// As saxpy, on the GPU. Throws std::runtime_error where there is none.
std::vector<float> saxpy_gpu(float a, const std::vector<float>& x, std::vector<float> y);

}  // namespace demo
