__declspec(dllexport) int helper_answer(void) { return 42; }
