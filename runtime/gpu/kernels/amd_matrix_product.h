// A block's product of two tiles on AMD's matrix units: MFMA for f32, f16, bf16 and bytes, and WMMA for all but f32.
//
// An instruction is given `right` as its A and `left` as its B. A lane then holds sums of a single row, which is where
// a further product wants its left operand. Both operands are read a whole chunk at a time, and each instruction takes
// some words of it: the order of k does not matter as long as both sides have the same.

template <class T, int COUNT> struct VectorOf { typedef T Type __attribute__((vector_size(COUNT * sizeof(T)))); };

// f32 of which the instruction drops the last 13 bits.
struct tf32 { u32 bits; };

// 16 rows of an operand, and 16x16 sums, as a wave holds them.
struct Unit {
    // On gfx11 both halves of the wave hold the same two chunks. Elsewhere each 16 lanes hold a different one.
    static constexpr bool REPEATS = UNIT == UNIT_WMMA11;
    static constexpr int SUMS = 256 / WAVE, CHUNKS = WAVE / 16, WORDS = REPEATS ? 8 : 4;
    typedef Pack<u32, WORDS> Fragment;

    static DEVICE u32 row() { return threadIdx.x % 16; }
    static DEVICE u32 group() { return threadIdx.x % WAVE / 16; }
    // Of a lane's sum number e. They come in runs of four.
    static DEVICE u32 column(int e) { return group() * SUMS + (REPEATS ? e ^ group() * 4 : e); }

    // A lane's start in a tile, for the fragments from `first_row` on.
    template <class Tile> static DEVICE u32 left_start(u32 first_row) {
        return Tile::start(first_row + row(), REPEATS ? 0 : group());
    }
    // gfx11 deals the columns out to the halves in turns. This order undoes that, and keeps to distinct banks.
    template <class Tile> static DEVICE u32 right_start(u32 first_row) {
        return Tile::start(first_row + (REPEATS ? row() / 2 ^ row() % 2 * 12 : row()), REPEATS ? 0 : group());
    }
    template <class Tile> static DEVICE Fragment read(Tile tile, u32 start, int rows, int chunk) {
        Pack<Chunk, WORDS / 4> chunks;
        UNROLL for (int c = 0; c < WORDS / 4; c++) chunks.at[c] = tile.read(start, rows, chunk + c);
        return bits_as<Fragment>(chunks);
    }

    // How many instructions multiply two fragments.
    template <class T> static constexpr int pieces() {
#if UNIT != UNIT_MFMA
        return 2 / sizeof(T);
#elif defined(__gfx908__) || defined(__gfx90a__)
        return sizeof(T) == 2 ? 2 : 4;
#else
        return Same<T, f32>::value ? 4 : 2;
#endif
    }

    template <class A, class Sums>
    static DEVICE void multiply(Sums& c, const Fragment& left, const Fragment& right, int piece) {
        typedef Pack<u32, WORDS / pieces<A>()> Piece;
        const Piece a = bits_as<Pack<Piece, pieces<A>()>>(right).at[piece];
        const Piece b = bits_as<Pack<Piece, pieces<A>()>>(left).at[piece];
#define AS(T, piece) bits_as<typename VectorOf<T, sizeof(Piece) / sizeof(T)>::Type>(piece)
#if UNIT == UNIT_MFMA
#define MFMA(name, a, b) __builtin_amdgcn_mfma_##name(a, b, c, 0, 0, 0)
        if constexpr (Same<A, f32>::value) c = MFMA(f32_16x16x4f32, bits_as<f32>(a), bits_as<f32>(b));
        else if constexpr (Same<A, f16>::value) c = MFMA(f32_16x16x16f16, AS(_Float16, a), AS(_Float16, b));
        else if constexpr (Same<A, bf16>::value) c = MFMA(f32_16x16x16bf16_1k, AS(i16, a), AS(i16, b));
#if defined(__gfx908__) || defined(__gfx90a__)
        else c = MFMA(i32_16x16x16i8, bits_as<i32>(a), bits_as<i32>(b));
#else
#if AMD_HAS(mfma_f32_16x16x8_xf32)
        else if constexpr (Same<A, tf32>::value) c = MFMA(f32_16x16x8_xf32, AS(f32, a), AS(f32, b));
#endif
        else c = MFMA(i32_16x16x32_i8, bits_as<i64>(a), bits_as<i64>(b));
#endif
#else
#if UNIT == UNIT_WMMA11
#define WMMA(name, ...) __builtin_amdgcn_wmma_##name##_w32(__VA_ARGS__)
#else
#define WMMA(name, ...) __builtin_amdgcn_wmma_##name##_w32_gfx12(__VA_ARGS__)
#endif
        if constexpr (Same<A, f16>::value) c = WMMA(f32_16x16x16_f16, AS(_Float16, a), AS(_Float16, b), c);
        else if constexpr (Same<A, bf16>::value) c = WMMA(f32_16x16x16_bf16, AS(i16, a), AS(i16, b), c);
        else c = WMMA(i32_16x16x16_iu8, true, AS(i32, a), Same<A, i8>::value, AS(i32, b), c, false);
#endif
    }
};

// A left operand in registers.
template <int DOWN, int CHUNKS_> struct Held {
    static constexpr int CHUNKS = CHUNKS_;
    Unit::Fragment at[DOWN][CHUNKS / Unit::CHUNKS];
};

// ROWS x COLUMNS sums, shared among WAVES_DOWN x WAVES_ACROSS waves. The right operand is of type A too, or i8.
template <class A, class Sum_, int ROWS, int COLUMNS, int WAVES_DOWN, int WAVES_ACROSS> struct AmdMatrixProduct {
    typedef Sum_ Sum;
    static constexpr bool RUNS_BEHIND = false, ON_UNIT = true;
    static constexpr int DOWN = ROWS / WAVES_DOWN / 16, ACROSS = COLUMNS / WAVES_ACROSS / 16, SUMS = Unit::SUMS;
    static constexpr int LANE_ROWS = DOWN, ROW_PEERS = WAVE - 16, SPILL_PADDING = 4;
    typename VectorOf<Sum, SUMS>::Type sums[DOWN][ACROSS];

    static DEVICE u32 first_row(int i) { return (i * WAVES_DOWN + threadIdx.x / WAVE % WAVES_DOWN) * 16; }
    static DEVICE u32 first_column(int j) {
        return ((WAVES_ACROSS == 1 ? 0 : threadIdx.x / WAVE / WAVES_DOWN * ACROSS) + j) * 16;
    }
    static DEVICE i32 row(int i) { return first_row(i) + Unit::row(); }
    static DEVICE i32 column(int j, int e) { return first_column(j) + Unit::column(e); }
    DEVICE Sum at(int i, int j, int e) const { return sums[i][j][e]; }

    // Calls `visitor(sum, i, column)` for each sum of this lane, where `row(i)` is its row.
    template <class Visitor> DEVICE void visit(Visitor visitor) {
        const i32 runs[] = {(i32)afresh(column(0, 0)), (i32)afresh(column(0, 4))};
        UNROLL for (int i = 0; i < DOWN; i++) {
            UNROLL for (int e = 0; e < ACROSS * SUMS; e++) {
                Sum sum = at(i, e / SUMS, e % SUMS);
                visitor(sum, i, runs[e % SUMS / 4] + e / SUMS * 16 + e % 4);
                sums[i][e / SUMS][e % SUMS] = sum;
            }
        }
    }

    DEVICE void scale_row(int i, Sum by) {
        UNROLL for (int j = 0; j < ACROSS; j++) sums[i][j] *= by;
    }

    DEVICE void clear() {
        UNROLL for (int i = 0; i < DOWN * ACROSS; i++) sums[i / ACROSS][i % ACROSS] = typename VectorOf<Sum, SUMS>::Type{};
    }

    template <class Tile> static DEVICE Unit::Fragment fragment(Tile tile, int i, int chunk) {
        return Unit::read(tile, Unit::left_start<Tile>(first_row(0)), i * WAVES_DOWN * 16, chunk);
    }
    template <int CHUNKS> static DEVICE Unit::Fragment fragment(const Held<DOWN, CHUNKS>& held, int i, int chunk) {
        return held.at[i][chunk / Unit::CHUNKS];
    }

    template <class Tile> static DEVICE Held<DOWN, Tile::CHUNKS> hold(Tile tile) {
        Held<DOWN, Tile::CHUNKS> held;
        UNROLL for (int i = 0; i < DOWN; i++) {
            UNROLL for (int c = 0; c < Tile::CHUNKS; c += Unit::CHUNKS) held.at[i][c / Unit::CHUNKS] = fragment(tile, i, c);
        }
        return held;
    }

    // A lane's sums, rounded and in their order, as the left operand of a further product.
    static constexpr int LANE_WORDS = ACROSS * SUMS * sizeof(A) / 4;
    static DEVICE auto as_left(const Pack<u32, LANE_WORDS> (&rounded)[DOWN]) {
        Held<DOWN, COLUMNS * sizeof(A) / 16> held;
        UNROLL for (int i = 0; i < DOWN; i++) {
            UNROLL for (int w = 0; w < LANE_WORDS; w++) {
                Unit::Fragment& words = held.at[i][w / 4];
                const u32 own = words.at[w % 4] = rounded[i].at[w];
                if constexpr (Unit::REPEATS) {
                    const u32 other = shuffle_xor((i32)own, 16);
                    words.at[w % 4] = Unit::group() == 0 ? own : other;
                    words.at[Unit::WORDS - 4 + w % 4] = Unit::group() == 0 ? other : own;
                }
            }
        }
        return held;
    }
    // The column that `as_left` puts at position k.
    static DEVICE u32 column_at(u32 k) {
        if constexpr (Unit::REPEATS) return k ^ (k & 8) / 2;
        else if constexpr (SUMS * sizeof(A) == 8) return k / 32 * 32 + (k & 4) * 4 + k % 32 / 8 * 4 + k % 4;
        else return k;
    }

    // Adds left * right'. Each fragment is read while the ones before it are multiplied.
    template <class Left, class Right> DEVICE void multiply(const Left& left, Right right) {
        constexpr int LEFT_READS = Same<Left, Held<DOWN, Left::CHUNKS>>::value ? 0 : DOWN, EACH = LEFT_READS + ACROSS;
        constexpr int READS = Left::CHUNKS / Unit::CHUNKS * EACH, AHEAD = 8 / Unit::WORDS;
        const u32 right_start = Unit::right_start<Right>(first_column(0));
        Unit::Fragment read[READS];
        for_each<0, READS + AHEAD>([&](auto index) INLINED {
            constexpr int NEXT = decltype(index)::value, AT = NEXT % EACH, CHUNK = NEXT / EACH * Unit::CHUNKS;
            if constexpr (NEXT < READS) {
                read[NEXT] = AT < LEFT_READS ? fragment(left, AT, CHUNK)
                                             : Unit::read(right, right_start, (AT - LEFT_READS) * 16, CHUNK);
            }
            constexpr int NOW = NEXT - AHEAD, J = NOW % EACH - LEFT_READS;
            if constexpr (NOW >= 0 && J >= 0) {
                keep_order();
                UNROLL for (int piece = 0; piece < Unit::pieces<A>(); piece++) {
                    UNROLL for (int i = 0; i < DOWN; i++) {
                        const auto a = LEFT_READS ? read[NOW - NOW % EACH + i] : fragment(left, i, NOW / EACH * Unit::CHUNKS);
                        Unit::multiply<A>(sums[i][J], a, read[NOW], piece);
                    }
                }
                keep_order();
            }
        });
    }

    DEVICE void finish() {}

    // Writes the sums of rows [first, first + COUNT) to `to`, whose rows are PITCH apart.
    template <int COUNT, int PITCH> DEVICE void spill(Sum* to, int first) const {
        static_assert(COUNT % (WAVES_DOWN * 16) == 0, "every wave takes part");
        UNROLL for (int i = 0; i < DOWN; i++) {
            if (i * WAVES_DOWN * 16 / COUNT != first / COUNT) continue;
            UNROLL for (int j = 0; j < ACROSS; j++) {
                const auto runs = bits_as<Pack<Pack<Sum, 4>, SUMS / 4>>(sums[i][j]);
                UNROLL for (int r = 0; r < SUMS / 4; r++) store(to + (row(i) - first) * PITCH + column(j, 4 * r), runs.at[r]);
            }
        }
    }
};
