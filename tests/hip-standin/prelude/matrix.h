// Packed dot and matrix instructions, each only on the targets that have it.

namespace standin {

typedef _Float16 Half2 __attribute__((vector_size(4)));
typedef _Float16 Half4 __attribute__((vector_size(8)));
typedef _Float16 Half8 __attribute__((vector_size(16)));
typedef _Float16 Half16 __attribute__((vector_size(32)));
typedef short Short4 __attribute__((vector_size(8)));
typedef short Short8 __attribute__((vector_size(16)));
typedef short Short16 __attribute__((vector_size(32)));
typedef float Float1 __attribute__((vector_size(4)));
typedef float Float4 __attribute__((vector_size(16)));
typedef float Float8 __attribute__((vector_size(32)));
typedef float Float16 __attribute__((vector_size(64)));

inline float widen(float x) { return x; }
inline float widen(_Float16 x) { return x; }
inline float widen(short bf16) { return __uint_as_float((unsigned)(unsigned short)bf16 << 16); }

// D = A x B + C, with a 16 x 16 result. Lane l is in group l / 16. It holds a run of row l % 16 of A and of
// column l % 16 of B, and some rows of column l % 16 of C and D.
// In gfx11's layout (`repeated`) both groups hold all of A and B, and take the rows of D in turns.
template <class Input, class Sum, bool repeated> struct Matrix {
    Input a, b;
    Sum sum;

    static void resolve(void** lanes) {
        constexpr int run = sizeof(a) / sizeof(a[0]), rows = sizeof(Sum) / sizeof(float);
        constexpr int depth = repeated ? run : run * warpSize / 16;
        auto at = [&](int lane) -> Matrix& { return *static_cast<Matrix*>(lanes[lane]); };
        float left[16][depth];
        Float16 right[depth], product[16] = {};
        for (int lane = 0; lane < warpSize; ++lane) {
            if (repeated && lane >= 16) {
                if (__builtin_memcmp(&at(lane), &at(lane - 16), 2 * sizeof(Input))) __builtin_trap();
                continue;
            }
            for (int j = 0; j < run; ++j) {
                left[lane % 16][lane / 16 * run + j] = widen(at(lane).a[j]);
                right[lane / 16 * run + j][lane % 16] = widen(at(lane).b[j]);
            }
        }
        for (int k = 0; k < depth; ++k)
            for (int row = 0; row < 16; ++row) product[row] += left[row][k] * right[k];
        for (int lane = 0; lane < warpSize; ++lane)
            for (int j = 0; j < rows; ++j)
                at(lane).sum[j] += product[repeated ? 2 * j + lane / 16 : lane / 16 * rows + j][lane % 16];
    }
};

template <class Input, class Sum, bool repeated = false> Sum multiply(Input a, Input b, Sum c, unsigned line) {
    Matrix<Input, Sum, repeated> operands{a, b, c};
    context.wait(line, operands.resolve, &operands, true);
    return operands.sum;
}

}  // namespace standin

#define STANDIN_MFMA(name, Argument, Input)                                                                     \
    inline standin::Float4 __builtin_amdgcn_mfma_f32_##name(Argument a, Argument b, standin::Float4 c, int cbsz, \
                                                            int abid, int blgp, unsigned line = __builtin_LINE()) { \
        if (cbsz | abid | blgp) __builtin_trap(); /* Broadcasts are not modelled. */                            \
        return standin::multiply(__builtin_bit_cast(Input, a), __builtin_bit_cast(Input, b), c, line);          \
    }
#define STANDIN_WMMA(name, Input, repeated)                                                              \
    inline standin::Float8 __builtin_amdgcn_wmma_f32_16x16x16_##name(Input a, Input b, standin::Float8 c, \
                                                                     unsigned line = __builtin_LINE()) { \
        return standin::multiply<Input, standin::Float8, repeated>(a, b, c, line);                       \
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

#if defined(STANDIN_VEGA20_OR_CDNA) && !defined(__gfx906__)
STANDIN_MFMA(16x16x4f32, float, standin::Float1)
STANDIN_MFMA(16x16x16f16, standin::Half4, standin::Half4)
#ifndef __gfx908__
STANDIN_MFMA(16x16x16bf16_1k, standin::Short4, standin::Short4)
#endif
#endif

#if defined(__GFX11__) && STANDIN_WAVE == 32
STANDIN_WMMA(f16_w32, standin::Half16, true)
STANDIN_WMMA(bf16_w32, standin::Short16, true)
#endif

#if defined(__GFX12__) && STANDIN_WAVE == 32
STANDIN_WMMA(f16_w32_gfx12, standin::Half8, false)
STANDIN_WMMA(bf16_w32_gfx12, standin::Short8, false)
#endif
