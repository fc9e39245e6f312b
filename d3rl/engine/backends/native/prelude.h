// What the generated code and product.cpp share.

// With this name defined, glibc declares its vectorised exp, log and others. The compiler's own
// -ffast-math stays off, since a NaN must stay a NaN.
#define __FAST_MATH__ 1
#include <math.h>
#undef __FAST_MATH__
#include <stdint.h>
#include <string.h>

#include <limits>

template <typename T, typename Limits = std::numeric_limits<T>>
constexpr T lowest = Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
template <typename T, typename Limits = std::numeric_limits<T>>
constexpr T highest = Limits::has_infinity ? Limits::infinity() : Limits::max();

// Like torch's, these pass a NaN on.
template <typename T> static inline T maximum(T a, T b) { return (a > b) | (a != a) ? a : b; }
template <typename T> static inline T minimum(T a, T b) { return (a < b) | (a != a) ? a : b; }
template <typename T> static inline T sigmoid(T x) { return 1 / (1 + exp(-x)); }

// A bfloat16 is the upper half of a float32, rounded to the nearest even one.
static inline int16_t to_bfloat16(float x) {
    uint32_t bits;
    memcpy(&bits, &x, 4);
    return x != x ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

static inline float from_bfloat16(int32_t half) {
    const uint32_t bits = uint32_t(half) << 16;
    float x;
    memcpy(&x, &bits, 4);
    return x;
}

struct Matrices {
    float* data;
    long next, row, column;  // the strides
    Matrices from(long i, long j, long n = 0) const {
        return {data ? data + n * next + i * row + j * column : data, next, row, column};
    }
    float& operator()(long i, long j) const { return data[i * row + j * column]; }
};

// C = A B + bias for `count` matrices, with A (m, k) and B (k, n). A ReLU may follow, and C is 0
// where `gate` is not positive. C, `bias` and `gate` have contiguous rows. The last two may be null.
struct Product {
    long count, m, n, k, relu;
    Matrices c, a, b, bias, gate;
};

typedef void Multiply(const Product&, int threads);
typedef void Run(char** buffers, const double* numbers, Multiply, int threads);
