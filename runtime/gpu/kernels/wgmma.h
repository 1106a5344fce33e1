// Hopper's matrix instruction: four waves multiply 64 rows by 64 or 128 columns, reading tiles straight from shared
// memory while the waves go on. Each wave's sums lie as in `Unit`.

#if UNIT == UNIT_WGMMA

#define SUM_NAMES_64 \
    "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
    "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define SUM_NAMES_128 SUM_NAMES_64 ", " \
    "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
    "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define SUMS_16(i) \
    "+f"(d[i].at[0]), "+f"(d[i].at[1]), "+f"(d[i].at[2]), "+f"(d[i].at[3]), \
    "+f"(d[i].at[4]), "+f"(d[i].at[5]), "+f"(d[i].at[6]), "+f"(d[i].at[7])
#define SUMS_64 SUMS_16(0), SUMS_16(1), SUMS_16(2), SUMS_16(3)
#define SUMS_128 SUMS_64, SUMS_16(4), SUMS_16(5), SUMS_16(6), SUMS_16(7)
#define WGMMA_OF(type, n, operands, ...)                                                         \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type                 \
                 " {" SUM_NAMES_##n "}, " operands ";" : SUMS_##n : __VA_ARGS__)
#define WGMMA(...)                                                                               \
    if constexpr (Same<T, f16>::value) WGMMA_OF("f16", __VA_ARGS__);                             \
    else WGMMA_OF("bf16", __VA_ARGS__)

struct WaveGroup {
    // Where the instruction finds the part of `tile` that starts at `row` and `column`.
    template <class Tile> static DEVICE u64 describe(Tile tile, u32 row, u32 column) {
        static_assert(Tile::PANEL_CHUNKS == 8, "needs the 128-byte swizzle");
        constexpr u64 SWIZZLE = 1ull << 62, EIGHT_ROWS = 1024ull / 16 << 32, NEXT_PANEL = Tile::PANEL_BYTES / 16 << 16;
        u32 offset = column / 64 * Tile::PANEL_BYTES + row * Tile::ROW_BYTES + column % 64 * 2;
        return SWIZZLE | EIGHT_ROWS | ((u32)NEXT_PANEL + (shared_address(tile.base) & 0x3ffff) / 16 + offset / 16);
    }

    // Both operands in shared memory, with k along their rows. Without ADD the sums are overwritten.
    template <class T, int COLUMNS, bool ADD> static DEVICE void multiply(Unit::Sums* d, u64 a, u64 b) {
        if constexpr (COLUMNS == 64) {
            WGMMA(64, "%32, %33, %34, 1, 1, 0, 0", "l"(a), "l"(b), "n"((int)ADD));
        } else {
            WGMMA(128, "%64, %65, %66, 1, 1, 0, 0", "l"(a), "l"(b), "n"((int)ADD));
        }
    }

    // The left operand in registers, the right one in a tile whose rows are k.
    template <class T, int COLUMNS> static DEVICE void multiply_held(Unit::Sums* d, const Unit::Fragment& a, u64 b) {
        u32 a0 = a.word[0], a1 = a.word[1], a2 = a.word[2], a3 = a.word[3];
        if constexpr (COLUMNS == 64) {
            WGMMA(64, "{%32, %33, %34, %35}, %36, 1, 1, 1, 1", "r"(a0), "r"(a1), "r"(a2), "r"(a3), "l"(b));
        } else {
            WGMMA(128, "{%64, %65, %66, %67}, %68, 1, 1, 1, 1", "r"(a0), "r"(a1), "r"(a2), "r"(a3), "l"(b));
        }
    }

    static DEVICE void begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
    static DEVICE void commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
    static DEVICE void finish() { asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory"); }
    // Keeps the compiler from moving uses of the sums across `begin` or `finish`.
    static DEVICE void pin(Unit::Sums& sums) {
        UNROLL for (int j = 0; j < Unit::SUMS; j++) asm volatile("" : "+f"(sums.at[j]) :: "memory");
    }
};

#endif
