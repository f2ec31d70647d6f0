#include "core.h"

Guard::~Guard() { rolled_back = std::uncaught_exceptions() > before; }
void refuse() { throw Refusal("refused"); }
std::string rethrown() {
  try {
    throw;
  } catch (const std::exception &error) {
    return error.what();
  }
}
std::exception_ptr current() { return std::current_exception(); }
std::error_code missing_file() {
  std::error_code code;
  (void)std::filesystem::file_size("/no/such/file", code);
  return code;
}
std::error_code broken_promise() { return std::future_errc::broken_promise; }
void greet() { std::cout << "hello"; }
char decimal_point() {
  std::ostringstream text;
  text << 0.5;
  return text.str()[1];
}
std::new_handler new_handler() { return std::get_new_handler(); }
std::terminate_handler terminate_handler() { return std::get_terminate(); }
std::pmr::memory_resource *default_resource() { return std::pmr::get_default_resource(); }
int stream_slot() { return std::ios_base::xalloc(); }
std::string empty_text() {
  std::string text;
  text.reserve();
  return text;
}
void list_missing_folder() { std::filesystem::directory_iterator("/no/such/folder"); }
