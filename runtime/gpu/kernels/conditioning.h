// Changes that a product's operands need on their way to shared memory, and what then puts its sums right.
//
// `gemm` calls `inspect` before a barrier and `apply` after it, with the chunks that wait in registers; and `finish`
// once, after the last step.

struct Unconditioned {
    template <class A, class B> DEVICE void inspect(const A&, const B&) {}
    template <class A, class B, class Product> DEVICE void apply(A&, B&, Product&) {}
    template <class Product> DEVICE void finish(Product&, char*) {}
};

template <class A, class B, class CopyB> struct Conditioning : Unconditioned {};
// The left operand's type, once it is conditioned.
template <class A, class B> struct Multiplied { typedef A Type; };

// For gfx942's instruction. Bits that it cut off would make every sum a little too small.
struct RoundingToTf32 : Unconditioned {
    template <class CopyA, class CopyB, class Product> DEVICE void apply(CopyA& a, CopyB& b, Product&) {
        // Half of the last place is added as a float, which keeps infinities and NaNs.
        auto round = [](u32 word, int) {
            return bits_as<u32>(bits_as<f32>(word & 0xff800000) * (1.0f / 2048) + bits_as<f32>(word)) & 0xffffe000;
        };
        a.change_words(round), b.change_words(round);
    }
};

#if API == API_HIP && HAS_DOT4

// The instructions take signed bytes only. a * b is (a - 128) * b + 128 * b, so each thread adds up the b that it copies.
template <> struct Multiplied<u8, i8> { typedef i8 Type; };
template <class CopyB> struct Conditioning<u8, i8, CopyB> : Unconditioned {
    i32 totals[CopyB::PASSES] = {};

    template <class CopyA, class Product> DEVICE void apply(CopyA& a, CopyB& b, Product&) {
        a.change_words([](u32 word, int) { return word ^ 0x80808080; });
        b.change_words([&](u32 word, int pass) {
            totals[pass] = __builtin_amdgcn_sdot4(word, 0x01010101, totals[pass], false);
            return word;
        });
    }

    template <class Product> DEVICE void finish(Product& product, char* shared) {
        u32* corrections = (u32*)shared;
        __syncthreads();
        UNROLL for (int pass = 0; pass < CopyB::PASSES; pass++) {
            u32 total = totals[pass];
            UNROLL for (int mask = 1; mask < CopyB::ROW_THREADS; mask *= 2) total += shuffle_xor((i32)total, mask);
            if (CopyB::chunk() == 0 && CopyB::inside(pass)) corrections[CopyB::row(pass)] = 128 * total;
        }
        __syncthreads();
        product.visit([&](i32& sum, int, i32 column) { sum += corrections[column]; });
    }
};

#endif

#if defined(__gfx90a__) && UNIT == UNIT_MFMA

// gfx90a's MFMA takes f16 denormals as zero, and 1024 times one is normal. So each operand is scaled by that, until the
// block meets a value in it that would overflow. Beside such a value, 64 or more, a denormal is under 2^-20 of it.
template <class CopyB> struct Conditioning<f16, f16, CopyB> {
    typedef _Float16 Halves __attribute__((vector_size(4)));
    static constexpr f32 SCALE = 1024;
    static constexpr u32 WAVES = 4;
    // A bit for each operand that is no longer scaled.
    u32 large = 0;

    static DEVICE u8* findings() {
        __shared__ ALIGNED(4) u8 of_each_wave[WAVES];
        return of_each_wave;
    }

    template <class Copy> static DEVICE bool has_large(Copy& copy) {
        static_assert(Copy::STEP * Copy::ROW_THREADS == WAVES * WAVE, "");
        u32 carries = 0;
        copy.change_words([&](u32 word, int) {
            carries |= (word & 0x7c007c00) + 0x2c002c00;  // Into the sign, from the exponent of 64 on.
            return word;
        });
        return __any((carries & 0x80008000) != 0);
    }

    template <class CopyA> DEVICE void inspect(CopyA& a, CopyB& b) {
        findings()[threadIdx.x / WAVE] = has_large(a) | has_large(b) << 1;
    }

    DEVICE f32 scale(int operand) const { return large >> operand & 1 ? 1 : SCALE; }

    template <class CopyA, class Product> DEVICE void apply(CopyA& a, CopyB& b, Product& product) {
        const u32 found = __builtin_amdgcn_readfirstlane(bits_as<u32>(load<WAVES>(findings())));
        const u32 now = (large | found | found >> 8 | found >> 16 | found >> 24) & 3;
        if (now != large) {
            const f32 by = (now ^ large) == 3 ? 1 / (SCALE * SCALE) : 1 / SCALE;
            product.visit([&](f32& sum, int, i32) { sum *= by; });
            large = now;
        }
        const _Float16 of_a = scale(0), of_b = scale(1);
        a.change_words([&](u32 word, int) { return bits_as<u32>(bits_as<Halves>(word) * of_a); });
        b.change_words([&](u32 word, int) { return bits_as<u32>(bits_as<Halves>(word) * of_b); });
    }

    template <class Product> DEVICE void finish(Product& product, char*) {
        const f32 by = large == 0 ? 1 / (SCALE * SCALE) : large == 3 ? 1 : 1 / SCALE;
        product.visit([&](f32& sum, int, i32) { sum *= by; });
    }
};

#endif
