#include <stdexcept>
#include <string>

extern "C" int second() {
  try {
    throw std::runtime_error("2");
  } catch (const std::exception& error) {
    return std::stoi(error.what());
  }
}
