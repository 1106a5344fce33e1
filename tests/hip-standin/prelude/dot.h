// Packed arithmetic, each instruction only on the targets that have it. The matrix instructions are the emulator's.

namespace standin {

typedef _Float16 Half2 __attribute__((vector_size(4)));

inline _Float16 round_towards_zero(float x) {
    const _Float16 nearest = x;
    const bool is_beyond = __builtin_fabsf(nearest) > __builtin_fabsf(x);
    return __builtin_bit_cast(_Float16, (unsigned short)(__builtin_bit_cast(unsigned short, nearest) - is_beyond));
}

}  // namespace standin

inline standin::Half2 __builtin_amdgcn_cvt_pkrtz(float low, float high) {
    return standin::Half2{standin::round_towards_zero(low), standin::round_towards_zero(high)};
}

#if defined(__gfx906__) || defined(__gfx908__) || defined(__gfx90a__) || defined(__gfx940__) || \
    defined(__gfx941__) || defined(__gfx942__) || defined(__gfx950__)
#define STANDIN_VEGA20_OR_CDNA
#endif

#if defined(STANDIN_VEGA20_OR_CDNA) || (defined(__GFX10__) && !defined(__gfx1010__) && !defined(__gfx1013__))
#define STANDIN_SDOT4
inline int __builtin_amdgcn_sdot4(int a, int b, int c, bool clamp) {
    long long sum = c;
    for (int shift = 0; shift < 32; shift += 8) sum += (signed char)(a >> shift) * (signed char)(b >> shift);
    return clamp ? max(min(sum, 2147483647ll), -2147483648ll) : sum;
}
#endif

#if defined(STANDIN_SDOT4) || defined(__GFX11__) || defined(__GFX12__)
inline float __builtin_amdgcn_fdot2(standin::Half2 a, standin::Half2 b, float c, bool clamp) {
    float sum = (float)a[0] * (float)b[0] + (float)a[1] * (float)b[1] + c;
    return clamp ? __saturatef(sum) : sum;
}
#endif
