// A block's product of two tiles without a matrix unit, for any type. Packed dot products are used where they exist.

template <class A, class B, class Sum> struct Dot {
    static constexpr int LENGTH = sizeof(A) == 8 ? 2 : 4;
    static DEVICE Sum add(Sum sum, const Pack<A, LENGTH>& a, const Pack<B, LENGTH>& b) {
        UNROLL for (int k = 0; k < LENGTH; k++) sum = multiply_add<Sum>(a.at[k], b.at[k], sum);
        return sum;
    }
};

#if UNIT == UNIT_DOT
template <> struct Dot<f16, f16, f32> {
    static constexpr int LENGTH = 8;
    typedef _Float16 Pair __attribute__((vector_size(4)));
    static DEVICE f32 add(f32 sum, const Pack<f16, 8>& a, const Pack<f16, 8>& b) {
        auto left = bits_as<Pack<Pair, 4>>(a), right = bits_as<Pack<Pair, 4>>(b);
        UNROLL for (int k = 0; k < 4; k++) sum = __builtin_amdgcn_fdot2(left.at[k], right.at[k], sum, false);
        return sum;
    }
};
#endif

#if HAS_DOT4
template <class A> struct ByteDot {
    static constexpr int LENGTH = 16;
    static DEVICE i32 add(i32 sum, const Pack<A, 16>& a, const Pack<i8, 16>& b) {
        auto left = bits_as<Pack<i32, 4>>(a), right = bits_as<Pack<i32, 4>>(b);
        UNROLL for (int k = 0; k < 4; k++) {
            i32 x = left.at[k], y = right.at[k];
#if API == API_CUDA
            if constexpr (Same<A, i8>::value) asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(x), "r"(y));
            else asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(x), "r"(y));
#else
            if constexpr (Same<A, u8>::value) {  // x = its low seven bits - (-128 if the top one is set)
                sum -= __builtin_amdgcn_sdot4(x & (i32)0x80808080, y, 0, false);
                x &= 0x7f7f7f7f;
            }
            sum = __builtin_amdgcn_sdot4(x, y, sum, false);
#endif
        }
        return sum;
    }
};
template <> struct Dot<i8, i8, i32> : ByteDot<i8> {};
template <> struct Dot<u8, i8, i32> : ByteDot<u8> {};
#endif

// ROWS x COLUMNS sums, interleaved over a grid of threads that is 16 wide.
template <class A, class B, class Sum_, int ROWS, int COLUMNS, int THREADS> struct DotProduct {
    typedef Sum_ Sum;
    static constexpr bool RUNS_BEHIND = false;
    static constexpr int GRID_ROWS = THREADS / 16, DOWN = ROWS / GRID_ROWS, ACROSS = COLUMNS / 16;
    Sum sums[DOWN][ACROSS];

    DEVICE void clear() {
        UNROLL for (int i = 0; i < DOWN; i++) {
            UNROLL for (int j = 0; j < ACROSS; j++) sums[i][j] = 0;
        }
    }

    template <class Left, class Right> DEVICE void multiply(Left left, Right right) {
        constexpr int LENGTH = Dot<A, B, Sum>::LENGTH;
        ROLLED for (u32 byte = 0; byte < Left::CHUNKS * 16; byte += LENGTH * sizeof(A)) {
            const char* a_first = left.chunk(threadIdx.x / 16, byte / 16) + byte % 16;
            const char* b_first = right.chunk(threadIdx.x % 16, byte / 16) + byte % 16;
            Pack<A, LENGTH> a[DOWN];
            UNROLL for (int i = 0; i < DOWN; i++) {
                a[i] = load<LENGTH>((const A*)(a_first + i * GRID_ROWS * Left::ROW_BYTES));
            }
            UNROLL for (int j = 0; j < ACROSS; j++) {
                auto b = load<LENGTH>((const B*)(b_first + j * 16 * Right::ROW_BYTES));
                UNROLL for (int i = 0; i < DOWN; i++) sums[i][j] = Dot<A, B, Sum>::add(sums[i][j], a[i], b);
            }
        }
    }

    DEVICE void finish() {}

    // Writes the sums of rows [first, first + COUNT) to `to`, whose rows are PITCH apart.
    template <int COUNT, int PITCH> DEVICE void spill(Sum* to, int first) const {
        UNROLL for (int i = 0; i < DOWN; i++) {
            if (i * GRID_ROWS / COUNT != first / COUNT) continue;
            Sum* row = to + (i * GRID_ROWS - first + threadIdx.x / 16) * PITCH + threadIdx.x % 16;
            UNROLL for (int j = 0; j < ACROSS; j++) row[j * 16] = sums[i][j];
        }
    }
};
