#define QUOTED(...) #__VA_ARGS__
#define EXPANDED(...) QUOTED(__VA_ARGS__)

__global__ void AddKernel(int* x, int y) { *x += y; }

extern "C" const char* Architectures() { return "architectures " EXPANDED(__CUDA_ARCH_LIST__); }
