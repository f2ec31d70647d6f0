// Prints the name of each piece of state that it does not share with the core library.
#include <cstdio>

#include "core.h"

struct Comma : std::numpunct<char> {
  char do_decimal_point() const override { return ','; }
};

static void handler() { std::abort(); }

static void expect(const char *name, bool holds) {
  if (!holds) std::printf("%s ", name);
}

extern "C" void check() {
  bool rolled_back = false;
  try {
    Guard guard{rolled_back};
    throw Refusal("here");
  } catch (...) {
  }
  expect("guard", rolled_back);
  try {
    refuse();
  } catch (const Refusal &) {
    expect("current", current() == std::current_exception());
    expect("rethrown", current() && rethrown() == "refused");
  }
  expect("in-flight", std::uncaught_exceptions() == 0);
  try {
    list_missing_folder();
  } catch (const std::filesystem::filesystem_error &error) {
    expect("filesystem", error.code() == std::errc::no_such_file_or_directory);
  }
  expect("errc", missing_file() == std::errc::no_such_file_or_directory);
  expect("future", broken_promise() == std::future_errc::broken_promise);
  std::stringstream heard;
  auto *before = std::cout.rdbuf(heard.rdbuf());
  greet();
  std::cout.rdbuf(before);
  expect("cout", heard.str() == "hello");
  std::locale::global(std::locale(std::locale(), new Comma));
  expect("locale", decimal_point() == ',');
  std::set_new_handler(handler);
  expect("new-handler", new_handler() == handler);
  std::set_terminate(handler);
  expect("terminate", terminate_handler() == handler);
  std::pmr::set_default_resource(std::pmr::null_memory_resource());
  expect("resource", default_resource() == std::pmr::null_memory_resource());
  int slot = std::ios_base::xalloc();
  expect("xalloc", stream_slot() == slot + 1);
  expect("string", empty_text().append("x") == "x");
  expect("async", std::async(std::launch::async, [] { return 1; }).get() == 1);
  // The conversions are in no libgcc that manylinux_2_28 allows.
  volatile _Float16 half = 1.5f16;
  expect("half", half * 2.0f == 3.0f);
  std::cout << "checked" << std::endl;
}
