// A block's product of two tiles without a matrix unit, for any type. Packed dot products are used where they exist.

// A thread reads LENGTH elements of k at a time, and adds their products in four pieces, or two of 64-bit types.
template <class A, class B, class Sum> struct Dot {
    static constexpr int LENGTH = sizeof(A) == 8 ? 2 : 4, PIECES = LENGTH;
    // Whether one instruction takes a whole word.
    static constexpr bool IS_DENSE = Same<A, f32>::value;
    static DEVICE Sum add(Sum sum, const Pack<A, LENGTH>& a, const Pack<B, LENGTH>& b, int piece) {
        return multiply_add<Sum>(a.at[piece], b.at[piece], sum);
    }
};

template <class T> struct PackedDot {
    static constexpr int LENGTH = 16 / sizeof(T), PIECES = 4;
    static constexpr bool IS_DENSE = true;
    template <class Operand> static DEVICE u32 word(const Operand& x, int piece) { return bits_as<Pack<u32, 4>>(x).at[piece]; }
};

#if HAS_DOT2
template <> struct Dot<f16, f16, f32> : PackedDot<f16> {
    static DEVICE f32 add(f32 sum, const Pack<f16, 8>& a, const Pack<f16, 8>& b, int piece) {
        return dot2(word(a, piece), word(b, piece), sum);
    }
};
#endif

#if HAS_DOT4
template <class A> struct ByteDot : PackedDot<i8> {
    static DEVICE i32 add(i32 sum, const Pack<A, 16>& a, const Pack<i8, 16>& b, int piece) {
        const i32 x = word(a, piece), y = word(b, piece);
#if API == API_CUDA
        if constexpr (Same<A, i8>::value) asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(x), "r"(y));
        else asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(x), "r"(y));
        return sum;
#else
        return __builtin_amdgcn_sdot4(x, y, sum, false);
#endif
    }
};
template <> struct Dot<i8, i8, i32> : ByteDot<i8> {};
#if API == API_CUDA
template <> struct Dot<u8, i8, i32> : ByteDot<u8> {};
#endif
#endif

// ROWS x COLUMNS sums, interleaved over a grid of threads that is 16 wide.
template <class A, class B, class Sum_, int ROWS, int COLUMNS, int THREADS> struct DotProduct {
    typedef Sum_ Sum;
    typedef Dot<A, B, Sum> Step;
    static constexpr bool RUNS_BEHIND = false, ON_UNIT = false;
    static constexpr int GRID_ROWS = THREADS / 16, DOWN = ROWS / GRID_ROWS, ACROSS = COLUMNS / 16, SUMS = 1;
    static constexpr int LANE_ROWS = DOWN, SPILL_PADDING = 8;
    // NVIDIA reads a chunk at twice the rate if a neighbouring lane reads it too, so four lanes make a square.
    static constexpr bool IN_SQUARES = API == API_CUDA;
    static constexpr int ROW_PEERS = IN_SQUARES ? 0b11101 : 0b1111;
    static_assert(GRID_ROWS % 8 == 0, "a thread's rows share one permutation");
    Sum sums[DOWN][ACROSS];

    static DEVICE i32 row(int i) {
        return i * GRID_ROWS + (IN_SQUARES ? threadIdx.x / 32 * 2 + threadIdx.x / 2 % 2 : threadIdx.x / 16);
    }
    static DEVICE i32 column(int j, int = 0) {
        return j * 16 + (IN_SQUARES ? threadIdx.x % 32 / 4 * 2 + threadIdx.x % 2 : threadIdx.x % 16);
    }
    // The column at position k, once each thread has put its sums of a row side by side.
    static DEVICE u32 column_at(u32 k) { return k % ACROSS * 16 + k / ACROSS; }
    DEVICE Sum at(int i, int j, int) const { return sums[i][j]; }

    // Calls `visitor(sum, i, column)` for each sum of this thread, where `row(i)` is its row.
    template <class Visitor> DEVICE void visit(Visitor visitor) {
        const i32 first = afresh(column(0));
        UNROLL for (int i = 0; i < DOWN; i++) {
            UNROLL for (int j = 0; j < ACROSS; j++) visitor(sums[i][j], i, first + j * 16);
        }
    }

    DEVICE void scale_row(int i, Sum by) {
        UNROLL for (int j = 0; j < ACROSS; j++) sums[i][j] *= by;
    }

    DEVICE void clear() {
        visit([](Sum& sum, int, i32) { sum = 0; });
    }

    template <class Left, class Right> DEVICE void multiply(Left left, Right right) {
        constexpr int LENGTH = Step::LENGTH;
        if constexpr (API == API_HIP && Step::IS_DENSE) {
            multiply_reading_ahead(left, right);
        } else if constexpr (API == API_CUDA && Same<A, f32>::value) {
            multiply_in_zigzags(left, right);
        } else {
            ROLLED for (u32 byte = 0; byte < Left::CHUNKS * 16; byte += LENGTH * sizeof(A)) {
                const char* a_first = left.chunk(row(0), byte / 16) + byte % 16;
                const char* b_first = right.chunk(column(0), byte / 16) + byte % 16;
                Pack<A, LENGTH> a[DOWN];
                UNROLL for (int i = 0; i < DOWN; i++) {
                    a[i] = load<LENGTH>((const A*)(a_first + i * GRID_ROWS * Left::ROW_BYTES));
                }
                UNROLL for (int j = 0; j < ACROSS; j++) {
                    auto b = load<LENGTH>((const B*)(b_first + j * 16 * Right::ROW_BYTES));
                    UNROLL for (int i = 0; i < DOWN; i++) {
                        UNROLL for (int p = 0; p < Step::PIECES; p++) sums[i][j] = Step::add(sums[i][j], a[i], b, p);
                    }
                }
            }
        }
    }

    // For NVIDIA. Going back and forth, each multiply-add shares a factor with the last and so reads fewer registers.
    template <class Left, class Right> DEVICE void multiply_in_zigzags(Left left, Right right) {
        ROLLED for (u32 chunk = 0; chunk < Left::CHUNKS; chunk++) {
            const char *a_first = left.chunk(row(0), chunk), *b_first = right.chunk(column(0), chunk);
            Pack<f32, 4> a[DOWN], b[ACROSS];
            UNROLL for (int j = 0; j < ACROSS; j++) b[j] = load<4>((const f32*)(b_first + j * 16 * Right::ROW_BYTES));
            UNROLL for (int i = 0; i < DOWN; i++) a[i] = load<4>((const f32*)(a_first + i * GRID_ROWS * Left::ROW_BYTES));
            UNROLL for (int p = 0; p < 4; p++) {
                UNROLL for (int i = 0; i < DOWN; i++) {
                    UNROLL for (int n = 0; n < ACROSS; n++) {
                        const int j = i % 2 ? ACROSS - 1 - n : n;
                        sums[i][j] += a[i].at[p] * b[j].at[p];
                    }
                }
            }
        }
    }

    // For each chunk of k, a thread reads its shorter side and holds it while the longer one streams past. Every read
    // is issued AHEAD reads before it is needed.
    template <class Left, class Right> DEVICE void multiply_reading_ahead(Left left, Right right) {
        constexpr bool HOLDS_ROWS = DOWN < ACROSS;
        constexpr int HELD = HOLDS_ROWS ? DOWN : ACROSS, EACH = DOWN + ACROSS, READS = Left::CHUNKS * EACH, AHEAD = 2;
        static_assert(HELD % 2 == 0 && Step::PIECES == 4, "");
        const u32 left_start = afresh(left.start(row(0), 0)), right_start = afresh(right.start(column(0), 0));
        Chunk read[READS];
        for_each<0, READS + AHEAD>([&](auto index) INLINED {
            constexpr int NEXT = decltype(index)::value, AT = NEXT % EACH, LINE = AT < HELD ? AT : AT - HELD;
            if constexpr (NEXT < READS) {
                read[NEXT] = (AT < HELD) == HOLDS_ROWS ? left.read(left_start, LINE * GRID_ROWS, NEXT / EACH)
                                                       : right.read(right_start, LINE * 16, NEXT / EACH);
            }
            constexpr int NOW = NEXT - AHEAD, STREAMED = NOW % EACH - HELD;
            if constexpr (STREAMED >= 0) {
                auto add = [&](int held, int piece) INLINED {
                    typedef Pack<A, Step::LENGTH> Line;
                    Sum& sum = HOLDS_ROWS ? sums[held][STREAMED] : sums[STREAMED][held];
                    sum = Step::add(sum, bits_as<Line>(read[NOW - NOW % EACH + held]), bits_as<Line>(read[NOW]), piece);
                };
                // Every other sum lags by a word. From gfx11, two instructions issue as one if their registers lie in
                // different banks.
                keep_order();
                UNROLL for (int t = 0; t <= 2 * HELD; t++) {
                    if (t < 2 * HELD) add(t / 4 * 2, t % 4);
                    if (t > 0) add((t - 1) / 4 * 2 + 1, (t - 1) % 4);
                    if (WAVE == 32 && Same<A, f32>::value) keep_order();
                }
                keep_order();
            }
        });
    }

    DEVICE void finish() {}

    // Writes the sums of rows [first, first + COUNT) to `to`, whose rows are PITCH apart.
    template <int COUNT, int PITCH> DEVICE void spill(Sum* to, int first) const {
        UNROLL for (int i = 0; i < DOWN; i++) {
            if (i * GRID_ROWS / COUNT != first / COUNT) continue;
            Sum* line = to + (row(i) - first) * PITCH + column(0);
            UNROLL for (int j = 0; j < ACROSS; j++) line[j * 16] = sums[i][j];
        }
    }
};
