#include "core/saxpy.h"

#include "core/lengths.h"

namespace demo {

std::vector<float> saxpy(float a, const std::vector<float>& x, std::vector<float> y) {
  require_same_length(x.size(), y.size());
  for (std::size_t i = 0; i < x.size(); ++i) y[i] += a * x[i];
  return y;
}

}  // namespace demo
