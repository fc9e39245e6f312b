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

template <typename To, typename From> static inline To as(From bits) {
    To same;
    memcpy(&same, &bits, sizeof same);
    return same;
}

// This is `condition ? a : b`. GCC does not vectorise a loop with both a branch and a call of exp.
template <typename T> static inline T where(bool condition, T a, T b) { return condition ? a : b; }
static inline float where(bool condition, float a, float b) {
    const int32_t mask = -int32_t(condition);
    return as<float>((as<int32_t>(a) & mask) | (as<int32_t>(b) & ~mask));
}

// Like torch's, these pass a NaN on.
template <typename T> static inline T maximum(T a, T b) { return where((a > b) | (a != a), a, b); }
template <typename T> static inline T minimum(T a, T b) { return where((a < b) | (a != a), a, b); }
template <typename T> static inline T sigmoid(T x) { return 1 / (1 + exp(-x)); }

// A bfloat16 is the upper half of a float32, rounded to the nearest even one.
static inline int16_t to_bfloat16(float x) {
    const uint32_t bits = as<uint32_t>(x);
    return x != x ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

static inline float from_bfloat16(int32_t half) { return as<float>(uint32_t(half) << 16); }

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
