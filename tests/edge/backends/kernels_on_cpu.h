// Lets g++ compile kernels.cu. Its threads never wait for each other, so they can run one after another.
#include <cmath>
#include <cstring>
#include <tuple>
#define __global__
#define __device__
static struct { unsigned x; } blockIdx, blockDim, threadIdx;

// Arguments come as CUDA takes them: in one buffer, each at its own alignment.
template <class T> T next_argument(const char *buffer, size_t &offset) {
    T value;
    offset = (offset + alignof(T) - 1) / alignof(T) * alignof(T);
    memcpy(&value, buffer + offset, sizeof(T));
    offset += sizeof(T);
    return value;
}

template <class... T> size_t run(void (*kernel)(T...), unsigned blocks, unsigned threads, const char *buffer) {
    size_t size = 0;
    std::tuple<T...> arguments{next_argument<T>(buffer, size)...};
    blockDim.x = threads;
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++)
        for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++) std::apply(kernel, arguments);
    return size;
}

#define LAUNCHER(kernel) \
    extern "C" size_t launch_##kernel(unsigned b, unsigned t, const char *a) { return run(kernel, b, t, a); }
