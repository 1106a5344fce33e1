// The dtypes: what arithmetic on each is done in, and conversions between them.

template <class T, int V> struct Pack { T at[V]; };

template <int BYTES> struct Word { typedef Chunk Type; };
template <> struct Word<1> { typedef u8 Type; };
template <> struct Word<2> { typedef u16 Type; };
template <> struct Word<4> { typedef u32 Type; };
template <> struct Word<8> { typedef u64 Type; };

// Any byte but 0 is true.
struct boolean { u8 byte; };

template <class T> struct Traits {
    typedef T Value;
    static constexpr bool IS_FLOAT = Same<T, f32>::value || Same<T, f64>::value, IS_SIGNED = (T)-1 < (T)0;
};
template <> struct Traits<f16> : Traits<f32> {};
template <> struct Traits<bf16> : Traits<f32> {};
template <> struct Traits<boolean> : Traits<bool> {};
template <class T> using Value = typename Traits<T>::Value;

// An unsigned type that T's arithmetic can wrap in.
template <class T> using Wrapping = typename Word<sizeof(T) == 8 ? 8 : 4>::Type;

template <class T> DEVICE T highest() {
    if constexpr (Traits<T>::IS_FLOAT) return bits_as<f32>(0x7f800000);
    else return (T)(~0ull >> (64 - 8 * sizeof(T) + Traits<T>::IS_SIGNED));
}
template <class T> DEVICE T lowest() {
    if constexpr (Traits<T>::IS_FLOAT) return -highest<T>();
    else return Traits<T>::IS_SIGNED ? (T)(-1 - (i64)highest<T>()) : (T)0;
}

// A float becomes an integer by truncating to i64 (saturating, NaN giving 0), and then wraps.
template <class To, class From> DEVICE To cast(From x) {
    if constexpr (Same<To, From>::value) return x;
    else if constexpr (Same<From, f16>::value || Same<From, bf16>::value) return cast<To>(widen(x));
    else if constexpr (Same<From, boolean>::value) return cast<To>(x.byte != 0);
    else if constexpr (Same<To, f16>::value) return round_to_f16((f32)x);
    else if constexpr (Same<To, bf16>::value) return round_to_bf16((f32)x);
    else if constexpr (Same<To, boolean>::value) return {(u8)(x != (From)0)};
    else if constexpr (Same<To, bool>::value) return x != (From)0;
    else if constexpr (Traits<From>::IS_FLOAT && !Traits<To>::IS_FLOAT) {
        if (Same<To, u64>::value && x >= 0) return x >= (From)highest<u64>() ? highest<To>() : (To)x;
        if (x != x) return 0;
        return x <= (From)lowest<i64>() ? lowest<i64>() : x >= (From)highest<i64>() ? highest<i64>() : (i64)x;
    } else return (To)x;
}

template <class T> DEVICE Value<T> value_of(T x) { return cast<Value<T>>(x); }

// A number that the generator passed as an argument, in the low bytes of a word.
template <class T> DEVICE T scalar(u64 word) {
    if constexpr (Same<T, bool>::value) return word != 0;
    else return bits_as<T>((typename Word<sizeof(T)>::Type)word);
}

// Two rounded values in one word, the first in its low half.
template <class T> DEVICE u32 round_pair(f32 low, f32 high) {
#if CUDA_ARCH >= 80
    u32 pair;
    if constexpr (Same<T, f16>::value) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    else asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
#else
#if API == API_HIP
    typedef _Float16 Pair __attribute__((vector_size(4)));
    if constexpr (Same<T, f16>::value) return bits_as<u32>(Pair{(_Float16)low, (_Float16)high});
#endif
    return cast<T>(low).bits | (u32)cast<T>(high).bits << 16;
#endif
}

template <class To, class From, int V> DEVICE Pack<To, V> cast_all(const Pack<From, V>& from) {
    if constexpr (V % 2 == 0 && Same<From, f32>::value && (Same<To, f16>::value || Same<To, bf16>::value)) {
        Pack<u32, V / 2> pairs;
        UNROLL for (int j = 0; j < V / 2; j++) pairs.at[j] = round_pair<To>(from.at[2 * j], from.at[2 * j + 1]);
        return bits_as<Pack<To, V>>(pairs);
#if API == API_CUDA
    } else if constexpr (V % 2 == 0 && Same<From, f16>::value && Same<To, f32>::value) {
        // One at a time, the upper halves would first be shifted down.
        Pack<f32, V> to;
        UNROLL for (int j = 0; j < V; j += 2) {
            asm("{\n.reg .b16 low, high;\nmov.b32 {low, high}, %2;\ncvt.f32.f16 %0, low;\ncvt.f32.f16 %1, high;\n}"
                : "=f"(to.at[j]), "=f"(to.at[j + 1]) : "r"(bits_as<Pack<u32, V / 2>>(from).at[j / 2]));
        }
        return to;
#endif
    } else {
        Pack<To, V> to;
        UNROLL for (int j = 0; j < V; j++) to.at[j] = cast<To>(from.at[j]);
        return to;
    }
}

template <class T> DEVICE T lesser(T a, T b) { return b < a ? b : a; }
template <class T> DEVICE T greater(T a, T b) { return b > a ? b : a; }

constexpr f32 LOG2_E = 1.44269504f;
// Its relative error grows with the size of x, to about 1e-5 where the result leaves the range of f32.
DEVICE f32 quick_exp(f32 x) { return quick_exp2(x * LOG2_E); }
DEVICE f64 quick_exp(f64 x) { return ::exp(x); }
DEVICE f64 quick_reciprocal(f64 x) { return 1 / x; }

// `sum` plus the dot product of `a` and `b`. PAIRED asks for AMD's instruction that takes two f16 at a time.
template <bool PAIRED, class T, int V> DEVICE f32 add_products(f32 sum, const Pack<T, V>& a, const Pack<T, V>& b) {
    if constexpr (PAIRED) {
#if API == API_HIP
        const auto left = bits_as<Pack<u32, V / 2>>(a), right = bits_as<Pack<u32, V / 2>>(b);
        UNROLL for (int j = 0; j < V / 2; j++) sum = dot2(left.at[j], right.at[j], sum);
#endif
    } else {
        UNROLL for (int j = 0; j < V; j++) sum += value_of(a.at[j]) * value_of(b.at[j]);
    }
    return sum;
}
