extern "C" int Add(int x, int y) { return x + y; }

extern "C" const char* BuiltWith() {
  return ""
#ifdef __AVX__
         "avx "
#endif
#ifdef __AVX2__
         "avx2 "
#endif
#ifdef __FMA__
         "fma "
#endif
#ifdef MONOLITHIC
         "monolithic "
#endif
#ifdef CUDA_WHEEL
         "cuda_wheel "
#endif
      ;
}
