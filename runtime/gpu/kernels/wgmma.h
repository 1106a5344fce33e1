// Hopper's matrix instruction: four waves multiply 64 rows by up to 256 columns, reading tiles straight from shared
// memory while the waves go on. Each wave's sums lie as in `Unit`.

#if UNIT == UNIT_WGMMA

#define SUM_NAMES_32 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define SUM_NAMES_64 SUM_NAMES_32 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define SUM_NAMES_96 SUM_NAMES_64 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define SUM_NAMES_128 SUM_NAMES_96 ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define SUM_NAMES_160 SUM_NAMES_128 ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"
#define SUM_NAMES_192 SUM_NAMES_160 ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define SUM_NAMES_224 SUM_NAMES_192 ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111"
#define SUM_NAMES_256 SUM_NAMES_224 ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define SUMS_16(c, i) \
    c(d[i].at[0]), c(d[i].at[1]), c(d[i].at[2]), c(d[i].at[3]), c(d[i].at[4]), c(d[i].at[5]), c(d[i].at[6]), c(d[i].at[7])
#define SUMS_32(c) SUMS_16(c, 0), SUMS_16(c, 1)
#define SUMS_64(c) SUMS_32(c), SUMS_16(c, 2), SUMS_16(c, 3)
#define SUMS_96(c) SUMS_64(c), SUMS_16(c, 4), SUMS_16(c, 5)
#define SUMS_128(c) SUMS_96(c), SUMS_16(c, 6), SUMS_16(c, 7)
#define SUMS_160(c) SUMS_128(c), SUMS_16(c, 8), SUMS_16(c, 9)
#define SUMS_192(c) SUMS_160(c), SUMS_16(c, 10), SUMS_16(c, 11)
#define SUMS_224(c) SUMS_192(c), SUMS_16(c, 12), SUMS_16(c, 13)
#define SUMS_256(c) SUMS_224(c), SUMS_16(c, 14), SUMS_16(c, 15)
#define WGMMA_OF(form, c, n, operands, ...)                                                      \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n form " {" SUM_NAMES_##n "}, " operands ";" \
                 : SUMS_##n(c) : __VA_ARGS__)
// Only halves can be transposed, and only floats negated.
#define WGMMA(n, operands, transposes, ...)                                                                          \
    if constexpr (Same<T, f16>::value) WGMMA_OF("k16.f32.f16.f16", "+f", n, operands ", 1, 1, " transposes, __VA_ARGS__); \
    else if constexpr (Same<T, bf16>::value) WGMMA_OF("k16.f32.bf16.bf16", "+f", n, operands ", 1, 1, " transposes, __VA_ARGS__); \
    else if constexpr (Same<T, f32>::value) WGMMA_OF("k8.f32.tf32.tf32", "+f", n, operands ", 1, 1", __VA_ARGS__);    \
    else if constexpr (Same<T, i8>::value) WGMMA_OF("k32.s32.s8.s8", "+r", n, operands, __VA_ARGS__);                 \
    else WGMMA_OF("k32.s32.u8.s8", "+r", n, operands, __VA_ARGS__)

struct WaveGroup {
    // Where the instruction finds the part of `tile` that starts at `row` and `column`.
    template <class Tile> static DEVICE u64 describe(Tile tile, u32 row, u32 column) {
        static_assert(Tile::PANEL_CHUNKS == 8, "needs the 128-byte swizzle");
        constexpr u64 SWIZZLE = 1ull << 62, EIGHT_ROWS = 1024ull / 16 << 32, NEXT_PANEL = Tile::PANEL_BYTES / 16 << 16;
        u32 offset = column / 64 * Tile::PANEL_BYTES + row * Tile::ROW_BYTES + column % 64 * 2;
        return SWIZZLE | EIGHT_ROWS | ((u32)NEXT_PANEL + (shared_address(tile.base) & 0x3ffff) / 16 + offset / 16);
    }

    // Both operands in shared memory, with k along their rows. Without ADD the sums are overwritten.
    template <class T, int COLUMNS, bool ADD, class Sums> static DEVICE void multiply(Sums* d, u64 a, u64 b) {
#define WGMMA_IF(columns, operands) if constexpr (COLUMNS == columns) { WGMMA(columns, operands, "0, 0", "l"(a), "l"(b), "n"((int)ADD)); }
        static_assert(COLUMNS % 32 == 0 && COLUMNS <= 256, "");
        WGMMA_IF(32, "%16, %17, %18")
        WGMMA_IF(64, "%32, %33, %34")
        WGMMA_IF(96, "%48, %49, %50")
        WGMMA_IF(128, "%64, %65, %66")
        WGMMA_IF(160, "%80, %81, %82")
        WGMMA_IF(192, "%96, %97, %98")
        WGMMA_IF(224, "%112, %113, %114")
        WGMMA_IF(256, "%128, %129, %130")
    }

    // The left operand in registers, the right one in a tile whose rows are k.
    template <class T, int COLUMNS, class Sums> static DEVICE void multiply_held(Sums* d, const Unit::Fragment& a, u64 b) {
        u32 a0 = a.word[0], a1 = a.word[1], a2 = a.word[2], a3 = a.word[3];
        if constexpr (COLUMNS == 64) {
            WGMMA(64, "{%32, %33, %34, %35}, %36, 1", "1", "r"(a0), "r"(a1), "r"(a2), "r"(a3), "l"(b));
        } else {
            WGMMA(128, "{%64, %65, %66, %67}, %68, 1", "1", "r"(a0), "r"(a1), "r"(a2), "r"(a3), "l"(b));
        }
    }

    static DEVICE void begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
    static DEVICE void commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
    template <int PENDING> static DEVICE void wait() { asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(PENDING) : "memory"); }
    // Keeps the compiler from moving uses of the sums across `begin` or `wait`.
    static DEVICE void pin(Unit::Sums& sums) {
        UNROLL for (int j = 0; j < Unit::SUMS; j++) asm volatile("" : "+f"(sums.at[j]) :: "memory");
    }
    static DEVICE void pin(Pack<i32, Unit::SUMS>& sums) {
        UNROLL for (int j = 0; j < Unit::SUMS; j++) asm volatile("" : "+r"(sums.at[j]) :: "memory");
    }
};

#endif
