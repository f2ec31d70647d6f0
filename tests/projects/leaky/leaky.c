#ifndef NUMBER
#define NUMBER 7
#endif

const char note[] = NOTE;
const char origin[] = __FILE__;
int number = NUMBER;
