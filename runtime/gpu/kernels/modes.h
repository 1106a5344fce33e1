// One function for each row of the table of elementwise modes, named `mode_` and the row's name. Each takes `Value`s.

#define FLOATS(T) constexpr(Traits<T>::IS_FLOAT)
#define UNARY(name) template <class T> DEVICE T mode_##name(T a)
#define BINARY(name) template <class T> DEVICE T mode_##name(T a, T b)
#define LIBRARY(name, function)                               \
    DEVICE f32 mode_##name(f32 a) { return ::function##f(a); } \
    DEVICE f64 mode_##name(f64 a) { return ::function(a); }
#define LIBRARY_2(name, function)                                        \
    DEVICE f32 mode_##name(f32 a, f32 b) { return ::function##f(a, b); } \
    DEVICE f64 mode_##name(f64 a, f64 b) { return ::function(a, b); }
#define WRAPPING(name, operator_)                                  \
    BINARY(name) {                                                 \
        if FLOATS(T) return a operator_ b;                         \
        else return (T)((Wrapping<T>)a operator_ (Wrapping<T>)b);  \
    }
#define COMPARISON(name, operator_) template <class T> DEVICE bool mode_##name(T a, T b) { return a operator_ b; }

LIBRARY(abs, fabs)
LIBRARY(floor, floor)
LIBRARY(ceil, ceil)
LIBRARY(trunc, trunc)
LIBRARY(round_even, rint)
LIBRARY(round_away, round)
LIBRARY(sqrt, sqrt)
LIBRARY(exp, exp)
LIBRARY(expm1, expm1)
LIBRARY(log, log)
LIBRARY(log1p, log1p)
LIBRARY(sin, sin)
LIBRARY(cos, cos)
LIBRARY(tan, tan)
LIBRARY(asin, asin)
LIBRARY(acos, acos)
LIBRARY(atan, atan)
LIBRARY(sinh, sinh)
LIBRARY(cosh, cosh)
LIBRARY(tanh, tanh)
LIBRARY(asinh, asinh)
LIBRARY(acosh, acosh)
LIBRARY(atanh, atanh)
LIBRARY(erf, erf)
LIBRARY(erfc, erfc)
LIBRARY_2(rem, fmod)
LIBRARY_2(pow, pow)
LIBRARY_2(atan2, atan2)
WRAPPING(add, +)
WRAPPING(sub, -)
WRAPPING(mul, *)
COMPARISON(eq, ==)
COMPARISON(ne, !=)
COMPARISON(lt, <)
COMPARISON(le, <=)

template <class T> DEVICE bool is_negative(T a) { return Traits<T>::IS_SIGNED && a <= (T)0 && a != (T)0; }
template <class Sum, class A, class B> DEVICE Sum multiply_add(A a, B b, Sum sum) {
    if FLOATS(Sum) return cast<Sum>(a) * cast<Sum>(b) + sum;
    else return mode_add(mode_mul(cast<Sum>(a), cast<Sum>(b)), sum);
}

UNARY(neg) {
    if FLOATS(T) return -a;
    else return mode_sub((T)0, a);
}
UNARY(abs) { return is_negative(a) ? mode_neg(a) : a; }
UNARY(sign) { return a > (T)0 ? (T)1 : is_negative(a) ? (T)-1 : a == (T)0 ? (T)0 : a; }
template <class T> DEVICE bool mode_is_nan(T a) { return a != a; }
template <class T> DEVICE bool mode_is_inf(T a) { return mode_abs(a) == highest<T>(); }
template <class T> DEVICE T mode_select(bool condition, T a, T b) { return condition ? a : b; }

BINARY(min) { return a < b || a != a ? a : b; }
BINARY(max) { return a > b || a != a ? a : b; }
#if CUDA_ARCH >= 80
DEVICE f32 mode_min(f32 a, f32 b) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}
DEVICE f32 mode_max(f32 a, f32 b) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}
#elif API == API_HIP
// The same, with the test for NaN on the side that is often a constant.
DEVICE f32 mode_min(f32 a, f32 b) { return !(a >= b) & (b == b) ? a : b; }
DEVICE f32 mode_max(f32 a, f32 b) { return !(a <= b) & (b == b) ? a : b; }
#endif

// Solves erfc(x) = y for y <= 1 by Newton steps on the logarithm of both sides.
DEVICE f64 solve_erfc(f64 y) {
    constexpr f64 SLOPE = 1.1283791670955126;  // 2 / sqrt(pi)
    const f64 goal = ::log(y);
    f64 x = ::sqrt(-goal);
    if (!(x < highest<f64>())) return x;
    ROLLED for (int step = 0; step < 12; step++) {
        f64 reached = ::erfc(x);
        x += (::log(reached) - goal) * reached / (SLOPE * ::exp(-x * x));
    }
    return x;
}
UNARY(erfcinv) {
    f64 x = solve_erfc(a > 1 ? 2.0 - a : a);
    return a > 1 ? -x : x;
}
UNARY(erfinv) {
    f64 size = mode_abs(a), x = size < 1e-6 ? size * 0.886226925452758 : solve_erfc(1 - size);
    return a < 0 ? -x : x;
}

UNARY(sigmoid) { return quick_reciprocal(1 + quick_exp(-a)); }
UNARY(silu) { return a * mode_sigmoid(a); }
// (1 + tanh(y)) / 2 is sigmoid(2 y).
UNARY(gelu_tanh) { return a * mode_sigmoid(a * ((T)1.5957691216057308 + (T)0.07135481627260025 * a * a)); }
DEVICE f64 mode_gelu(f64 a) { return 0.5 * a * ::erfc(a * -0.7071067811865476); }
// Formula 7.1.26 of Abramowitz and Stegun, halved: the normal tail to within 1e-7, at a third of the cost of erff.
DEVICE f32 mode_gelu(f32 a) {
    f32 t = quick_reciprocal(1 + 0.23164189f * mode_abs(a));
    f32 series =
        t * (0.127414796f + t * (-0.142248368f + t * (0.7107068705f + t * (-0.7265760135f + t * 0.5307027145f))));
    f32 tail = series * quick_exp2(a * a * (-0.5f * LOG2_E));
    return a * (a < 0 ? tail : 1 - tail);
}
UNARY(hard_swish) { return a * lesser(greater((a + 3) * (T)(1.0 / 6), (T)0), (T)1); }
UNARY(softplus) { return greater(a, (T)0) + mode_log1p(mode_exp(-mode_abs(a))); }

BINARY(div) {
    if FLOATS(T) return a / b;
    else return b == 0 ? (T)0 : is_negative(b) && b == (T)-1 ? mode_neg(a) : (T)(a / b);
}
BINARY(rem) { return mode_sub(a, mode_mul(mode_div(a, b), b)) * (b != 0); }
BINARY(mod) {
    T rest = mode_rem(a, b);
    if (rest == 0) return b < 0 ? mode_neg((T)0) : (T)0;
    return is_negative(rest) != is_negative(b) ? (T)(rest + b) : rest;
}
BINARY(floor_div) {
    if FLOATS(T) return mode_floor(a / b);
    else return mode_div(a, b) - (mode_rem(a, b) != 0 && is_negative(a) != is_negative(b));
}
BINARY(pow) {
    if (is_negative(b) && mode_abs(a) != 1) return 0;
    T power = 1;
    for (u64 rest = is_negative(b) ? b & 1 : b; rest; rest /= 2, a = mode_mul(a, a)) {
        if (rest % 2) power = mode_mul(power, a);
    }
    return power;
}

UNARY(not) { return ~a; }
DEVICE bool mode_not(bool a) { return !a; }
BINARY(and) { return a & b; }
BINARY(or) { return a | b; }
BINARY(xor) { return a ^ b; }
BINARY(shl) { return (u64)b < 8 * sizeof(T) ? (T)((Wrapping<T>)a << b) : (T)0; }
BINARY(shr) { return (u64)b < 8 * sizeof(T) ? (T)(a >> b) : is_negative(a) ? (T)-1 : (T)0; }
