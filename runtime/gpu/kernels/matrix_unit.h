// The matrix instructions, behind one interface: a wave multiplies two 16x16 fragments of f16 or bf16 and adds the
// product to 16x16 f32 sums, sums[row][column] += left[row][k] * right[column][k].
//
// A lane holds SUMS of the sums. They lie in LANE_ROWS different rows and come in runs of RUN neighbouring columns.
// Lanes whose numbers differ only in the bits from ROW_PEERS_FROM up to ROW_PEERS_TO hold the same rows.
// `as_left` turns sums into the left fragment of a further product, which is what attention needs.

DEVICE u32 lane_id() { return threadIdx.x % WAVE; }

#if UNIT == UNIT_MMA || UNIT == UNIT_WGMMA

struct Unit {
    static constexpr int SUMS = 8, LANE_ROWS = 2, RUN = 2, ROW_PEERS_FROM = 1, ROW_PEERS_TO = 4;
    struct Sums { f32 at[SUMS]; };
    struct Fragment { u32 word[4]; };

    static DEVICE int row_slot(int j) { return j / 2 % 2; }
    static DEVICE i32 row(int slot) { return lane_id() / 4 + slot * 8; }
    static DEVICE i32 column(int j) { return lane_id() % 4 * 2 + j % 2 + j / 4 * 8; }

#define LOAD_MATRICES(variant, address)                                                          \
    Fragment f;                                                                                  \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" variant ".shared.b16 {%0, %1, %2, %3}, [%4];"   \
                 : "=r"(f.word[0]), "=r"(f.word[1]), "=r"(f.word[2]), "=r"(f.word[3])            \
                 : "r"(shared_address(address)));                                                \
    return f

    template <class Tile> static DEVICE Fragment left(Tile tile, u32 row, u32 k) {
        LOAD_MATRICES("", tile.chunk(lane_id() % 16, k / 8 + lane_id() / 16) + row * Tile::ROW_BYTES);
    }
    template <class Tile> static DEVICE Fragment right(Tile tile, u32 column, u32 k) {
        u32 row = lane_id() % 8 + lane_id() / 16 * 8;
        LOAD_MATRICES("", tile.chunk(row, k / 8 + lane_id() / 8 % 2) + column * Tile::ROW_BYTES);
    }
    // From a tile whose rows are k.
    template <class Tile> static DEVICE Fragment right_transposed(Tile tile, u32 column, u32 k) {
        LOAD_MATRICES(".trans", tile.chunk(lane_id() % 16, column / 8 + lane_id() / 16) + k * Tile::ROW_BYTES);
    }

    template <class T> static DEVICE Fragment as_left(const Sums& sums) {
        Fragment f;
        UNROLL for (int i = 0; i < 4; i++) f.word[i] = round_pair<T>(sums.at[2 * i], sums.at[2 * i + 1]);
        return f;
    }

#define MMA(type)                                                                                \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "                           \
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                        \
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                         \
        : "r"(a.word[0]), "r"(a.word[1]), "r"(a.word[2]), "r"(a.word[3]),                        \
          "r"(b.word[2 * half]), "r"(b.word[2 * half + 1]))

    template <class T> static DEVICE void multiply(Sums& sums, const Fragment& a, const Fragment& b) {
        UNROLL for (int half = 0; half < 2; half++) {
            f32* d = sums.at + 4 * half;
            if constexpr (Same<T, f16>::value) MMA("f16");
            else MMA("bf16");
        }
    }
};

#else

// AMD's instructions are given `right` as their A and `left` as their B. A lane then holds sums of a single row,
// in the places where the next product wants its left fragment.
struct Unit {
    // HELD is how many values of k a lane holds.
#if UNIT == UNIT_MFMA
    static constexpr int SUMS = 4, HELD = 4, RUN = 4;
#elif UNIT == UNIT_WMMA11
    static constexpr int SUMS = 8, HELD = 16, RUN = 1;
#else
    static constexpr int SUMS = 8, HELD = 8, RUN = 8;
#endif
    static constexpr int LANE_ROWS = 1, ROW_PEERS_FROM = 16, ROW_PEERS_TO = WAVE;
    struct Sums { f32 at[SUMS]; };
    typedef Pack<u16, HELD> Fragment;
    typedef f32 Floats __attribute__((vector_size(SUMS * 4)));
    typedef _Float16 Halves __attribute__((vector_size(HELD * 2)));
    typedef i16 Shorts __attribute__((vector_size(HELD * 2)));

    static DEVICE int row_slot(int) { return 0; }
    static DEVICE i32 row(int) { return lane_id() % 16; }
    static DEVICE i32 column(int j) { return RUN == 1 ? 2 * j + lane_id() / 16 : lane_id() / 16 * RUN + j; }
    static DEVICE u32 first_held() { return lane_id() / 16 * HELD % 16; }

    template <class Tile> static DEVICE const u16* element(Tile tile, u32 row, u32 column) {
        return (const u16*)tile.chunk(row, column / 8) + column % 8;
    }
    template <class Tile> static DEVICE Fragment left(Tile tile, u32 first_row, u32 k) {
        constexpr int PIECE = HELD < 8 ? HELD : 8;
        Fragment f;
        UNROLL for (int i = 0; i < HELD; i += PIECE) {
            auto piece = load<PIECE>(element(tile, row(0), k + first_held() + i) + first_row * (Tile::ROW_BYTES / 2));
            UNROLL for (int j = 0; j < PIECE; j++) f.at[i + j] = piece.at[j];
        }
        return f;
    }
    template <class Tile> static DEVICE Fragment right(Tile tile, u32 column, u32 k) { return left(tile, column, k); }
    template <class Tile> static DEVICE Fragment right_transposed(Tile tile, u32 column, u32 k) {
        Fragment f;
        UNROLL for (int j = 0; j < HELD; j++) {
            f.at[j] = element(tile, first_held() + j, column + row(0))[k * (Tile::ROW_BYTES / 2)];
        }
        return f;
    }

    template <class T> static DEVICE Fragment as_left(const Sums& sums) {
        Fragment f;
        UNROLL for (int j = 0; j < SUMS; j++) {
            u16 own = cast<T>(sums.at[j]).bits;
            if constexpr (HELD == SUMS) {
                f.at[j] = own;
            } else {  // Each half of the wave has every other column, and both need them all.
                u16 other = shuffle_xor((i32)own, 16);
                f.at[2 * j] = lane_id() < 16 ? own : other;
                f.at[2 * j + 1] = lane_id() < 16 ? other : own;
            }
        }
        return f;
    }

#if UNIT == UNIT_MFMA
#define PRODUCT_F16(a, b, c) __builtin_amdgcn_mfma_f32_16x16x16f16(a, b, c, 0, 0, 0)
#define PRODUCT_BF16(a, b, c) __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(a, b, c, 0, 0, 0)
#elif UNIT == UNIT_WMMA11
#define PRODUCT_F16 __builtin_amdgcn_wmma_f32_16x16x16_f16_w32
#define PRODUCT_BF16 __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32
#else
#define PRODUCT_F16 __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12
#define PRODUCT_BF16 __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12
#endif

    template <class T> static DEVICE void multiply(Sums& sums, const Fragment& left, const Fragment& right) {
        Floats total = bits_as<Floats>(sums);
        if constexpr (Same<T, f16>::value) total = PRODUCT_F16(bits_as<Halves>(right), bits_as<Halves>(left), total);
        else total = PRODUCT_BF16(bits_as<Shorts>(right), bits_as<Shorts>(left), total);
        sums = bits_as<Sums>(total);
    }
};

#endif
