// HIP's device math, on the host's libm. The fast forms are as exact as the others here.

#define STANDIN_UNARY(name)          \
    extern "C" float name##f(float); \
    extern "C" double name(double);  \
    inline float name(float x) { return name##f(x); }
#define STANDIN_BINARY(name)                \
    extern "C" float name##f(float, float); \
    extern "C" double name(double, double); \
    inline float name(float x, float y) { return name##f(x, y); }

STANDIN_UNARY(acos) STANDIN_UNARY(acosh) STANDIN_UNARY(asin) STANDIN_UNARY(asinh) STANDIN_UNARY(atan)
STANDIN_UNARY(atanh) STANDIN_UNARY(cbrt) STANDIN_UNARY(ceil) STANDIN_UNARY(cos) STANDIN_UNARY(cosh)
STANDIN_UNARY(erf) STANDIN_UNARY(erfc) STANDIN_UNARY(exp) STANDIN_UNARY(exp2) STANDIN_UNARY(exp10)
STANDIN_UNARY(expm1) STANDIN_UNARY(fabs) STANDIN_UNARY(floor) STANDIN_UNARY(lgamma) STANDIN_UNARY(log)
STANDIN_UNARY(log10) STANDIN_UNARY(log1p) STANDIN_UNARY(log2) STANDIN_UNARY(nearbyint) STANDIN_UNARY(rint)
STANDIN_UNARY(round) STANDIN_UNARY(sin) STANDIN_UNARY(sinh) STANDIN_UNARY(sqrt) STANDIN_UNARY(tan)
STANDIN_UNARY(tanh) STANDIN_UNARY(tgamma) STANDIN_UNARY(trunc)
STANDIN_BINARY(atan2) STANDIN_BINARY(copysign) STANDIN_BINARY(fmax) STANDIN_BINARY(fmin) STANDIN_BINARY(fmod)
STANDIN_BINARY(hypot) STANDIN_BINARY(nextafter) STANDIN_BINARY(pow) STANDIN_BINARY(remainder)

extern "C" float fmaf(float, float, float);
extern "C" double fma(double, double, double);
extern "C" float ldexpf(float, int);
extern "C" double ldexp(double, int);
inline float fma(float x, float y, float z) { return fmaf(x, y, z); }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }

// The host's libm has no inverse of erfc. It falls as x grows, so bisection finds it.
inline double erfcinv(double y) {
    if (!(y > 0 && y < 2)) return y == 0 ? __builtin_inf() : y == 2 ? -__builtin_inf() : __builtin_nan("");
    double low = -28, high = 28;
    for (int step = 0; step < 64; ++step) {
        double middle = (low + high) / 2;
        (erfc(middle) > y ? low : high) = middle;
    }
    return y == 1 ? 0 : low;
}
inline double erfinv(double y) { return fabs(y) < 1e-6 ? y * 0.886226925452758 : copysign(erfcinv(1 - fabs(y)), y); }
inline float erfcinvf(float y) { return erfcinv(y); }
inline float erfinvf(float y) { return erfinv(y); }

#define __expf expf
#define __logf logf
#define __log2f log2f
#define __sinf sinf
#define __cosf cosf
#define __powf powf
#define __fmaf_rn fmaf
#define __fsqrt_rn sqrtf
#define __frsqrt_rn rsqrtf
#define __builtin_amdgcn_exp2f exp2f
#define __builtin_amdgcn_rsqf rsqrtf
#define __builtin_amdgcn_rcpf __frcp_rn
inline float __frcp_rn(float x) { return 1 / x; }
inline float __fdividef(float x, float y) { return x / y; }
inline float __fdiv_rn(float x, float y) { return x / y; }
inline float __fadd_rn(float x, float y) { return x + y; }
inline float __fsub_rn(float x, float y) { return x - y; }
inline float __fmul_rn(float x, float y) { return x * y; }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
inline int __float2int_rn(float x) { return rintf(x); }

template <class T> inline bool isnan(T x) { return __builtin_isnan(x); }
template <class T> inline bool isinf(T x) { return __builtin_isinf(x); }
template <class T> inline bool isfinite(T x) { return __builtin_isfinite(x); }
template <class T> inline bool signbit(T x) { return __builtin_signbit(x); }
template <class T> inline T abs(T x) { return x < 0 ? -x : x + 0; }
template <class T> inline T min(T x, T y) { return y < x || x != x ? y : x; }
template <class T> inline T max(T x, T y) { return y > x || x != x ? y : x; }

inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }

inline unsigned __umulhi(unsigned x, unsigned y) { return (unsigned long long)x * y >> 32; }
inline unsigned long long __umul64hi(unsigned long long x, unsigned long long y) { return (__uint128_t)x * y >> 64; }
inline unsigned __popc(unsigned x) { return __builtin_popcount(x); }
inline unsigned __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline unsigned __ffs(unsigned x) { return __builtin_ffs(x); }
