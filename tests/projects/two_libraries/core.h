#include <atomic>
#include <condition_variable>
#include <exception>
#include <filesystem>
#include <future>
#include <iostream>
#include <locale>
#include <memory_resource>
#include <new>
#include <sstream>
#include <string>

struct Refusal : std::runtime_error {
  using runtime_error::runtime_error;
};

struct Guard {
  bool &rolled_back;
  int before = std::uncaught_exceptions();
  ~Guard();
};

void refuse();
std::string rethrown();
std::exception_ptr current();
std::error_code missing_file();
std::error_code broken_promise();
void greet();
char decimal_point();
std::new_handler new_handler();
std::terminate_handler terminate_handler();
std::pmr::memory_resource *default_resource();
int stream_slot();
std::string empty_text();
void list_missing_folder();
