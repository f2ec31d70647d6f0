project('hello', 'c', 'cpp')

import('python').find_installation(pure: false).extension_module(
  'hello', 'hello.c', 'first.c', 'second.cc', install: true,
)
