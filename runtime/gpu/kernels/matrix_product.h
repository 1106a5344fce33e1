// A block's product of two tiles on NVIDIA's matrix unit.

// ROWS x COLUMNS sums, shared among WAVES_DOWN x WAVES_ACROSS waves. GROUPED asks for Hopper's wgmma.
template <class T, int ROWS, int COLUMNS, int WAVES_DOWN, int WAVES_ACROSS, bool GROUPED> struct MatrixProduct {
    typedef typename Choice<sizeof(T) == 1, i32, f32>::Type Sum;
    static constexpr bool RUNS_BEHIND = GROUPED;
    static constexpr int DOWN = ROWS / WAVES_DOWN / 16, ACROSS = COLUMNS / WAVES_ACROSS / 16;
    static constexpr int LANE_ROWS = DOWN * Unit::LANE_ROWS, ROW_PEERS = 0b11, SPILL_PADDING = 8;
    static_assert(!GROUPED || WAVES_DOWN % 4 == 0, "wgmma takes 64 rows");
    Pack<Sum, Unit::SUMS> sums[DOWN][ACROSS];

    static DEVICE u32 first_row(int i) { return (i * WAVES_DOWN + threadIdx.x / WAVE % WAVES_DOWN) * 16; }
    static DEVICE u32 first_column(int j) {
        return ((WAVES_ACROSS == 1 ? 0 : threadIdx.x / WAVE / WAVES_DOWN * ACROSS) + j) * 16;
    }

    static DEVICE i32 row(int r) { return (i32)first_row(r / Unit::LANE_ROWS) + Unit::row(r % Unit::LANE_ROWS); }

    // Calls `visitor(sum, r, column)` for each sum of this lane, where `row(r)` is its row.
    template <class Visitor> DEVICE void visit(Visitor visitor) {
        UNROLL for (int i = 0; i < DOWN; i++) {
            UNROLL for (int j = 0; j < ACROSS; j++) {
                UNROLL for (int e = 0; e < Unit::SUMS; e++) {
                    visitor(sums[i][j].at[e], i * Unit::LANE_ROWS + Unit::row_slot(e), first_column(j) + Unit::column(e));
                }
            }
        }
    }

    DEVICE void clear() {
        UNROLL for (int i = 0; i < DOWN; i++) {
            UNROLL for (int j = 0; j < ACROSS; j++) sums[i][j] = {};
        }
    }

    // Adds left * right', or replaces the sums with it. They are ready after `finish`.
    template <bool ADD = true, class Left, class Right> DEVICE void multiply(Left left, Right right) {
        constexpr int DEPTH = Left::CHUNKS * 8;
#if UNIT == UNIT_WGMMA
        if constexpr (GROUPED) {
            pin();
            WaveGroup::begin();
            UNROLL for (int k = 0; k < DEPTH; k += 16) {
                UNROLL for (int i = 0; i < DOWN; i++) {
                    u64 a = WaveGroup::describe(left, first_row(i) / 64 * 64, k);
                    u64 b = WaveGroup::describe(right, first_column(0), k);
                    if (ADD || k > 0) WaveGroup::multiply<T, ACROSS * 16, true>(sums[i], a, b);
                    else WaveGroup::multiply<T, ACROSS * 16, false>(sums[i], a, b);
                }
            }
            WaveGroup::commit();
            return;
        }
#endif
        if (!ADD) clear();
        UNROLL for (int k = 0; k < DEPTH; k += 16) {
            Unit::Fragment a[DOWN];
            UNROLL for (int i = 0; i < DOWN; i++) a[i] = Unit::left(left, first_row(i), k);
            UNROLL for (int j = 0; j < ACROSS; j++) {
                Unit::Fragment b = Unit::right(right, first_column(j), k);
                UNROLL for (int i = 0; i < DOWN; i++) Unit::multiply<T>(sums[i][j], a[i], b);
            }
        }
    }

    // Adds left * right, where `left` is an earlier product's sums and the rows of `right` are k.
    template <class Left, class Right> DEVICE void multiply_held(const Left& left, Right right) {
        if constexpr (sizeof(T) == 2) multiply_fragments(left.as_left(), right);
        else multiply_held_words(left, right);
    }

    template <class Left, class Right> DEVICE void multiply_held_words(const Left& left, Right right) {
        UNROLL for (int k = 0; k < 2 * Left::ACROSS; k++) {
            Unit::Fragment a[DOWN];
            UNROLL for (int i = 0; i < DOWN; i++) a[i] = Unit::half_as_left(left.sums[i][k / 2], k % 2);
            UNROLL for (int j = 0; j < ACROSS; j++) {
                Unit::Fragment b = Unit::words_transposed(right, first_column(j), k * 8);
                UNROLL for (int i = 0; i < DOWN; i++) Unit::multiply<T>(sums[i][j], a[i], b);
            }
        }
    }

    // The sums as halves, for `multiply_fragments`.
    DEVICE Pack<Pack<Unit::Fragment, DOWN>, ACROSS> as_left() const {
        Pack<Pack<Unit::Fragment, DOWN>, ACROSS> left;
        UNROLL for (int k = 0; k < ACROSS; k++) {
            UNROLL for (int i = 0; i < DOWN; i++) left.at[k].at[i] = Unit::as_left<T>(sums[i][k]);
        }
        return left;
    }

    template <int STEPS, class Right> DEVICE void multiply_fragments(const Pack<Pack<Unit::Fragment, DOWN>, STEPS>& left, Right right) {
#if UNIT == UNIT_WGMMA
        if constexpr (GROUPED) {
            pin();
            WaveGroup::begin();
            UNROLL for (int k = 0; k < STEPS; k++) {
                const u64 b = WaveGroup::describe(right, k * 16, first_column(0));
                UNROLL for (int i = 0; i < DOWN; i++) WaveGroup::multiply_held<T, ACROSS * 16>(sums[i], left.at[k].at[i], b);
            }
            WaveGroup::commit();
            return;
        }
#endif
        UNROLL for (int k = 0; k < STEPS; k++) {
            UNROLL for (int j = 0; j < ACROSS; j++) {
                Unit::Fragment b = Unit::right_transposed(right, first_column(j), k * 16);
                UNROLL for (int i = 0; i < DOWN; i++) Unit::multiply<T>(sums[i][j], left.at[k].at[i], b);
            }
        }
    }

    DEVICE void finish() {
#if UNIT == UNIT_WGMMA
        if constexpr (GROUPED) {
            WaveGroup::wait<0>();
            pin();
        }
#endif
    }

    // Waits for all but the latest `multiply`.
    DEVICE void finish_earlier() {
#if UNIT == UNIT_WGMMA
        WaveGroup::wait<1>();
#endif
    }

    // Writes the sums of rows [FIRST, FIRST + COUNT) to `to`, whose rows are PITCH apart.
    template <int COUNT, int PITCH> DEVICE void spill(Sum* to, int first) const {
        static_assert(COUNT % (WAVES_DOWN * 16) == 0, "every wave takes part");
        constexpr int RUN = Unit::RUN;
        UNROLL for (int i = 0; i < DOWN; i++) {
            if (i * WAVES_DOWN * 16 / COUNT != first / COUNT) continue;
            UNROLL for (int j = 0; j < ACROSS; j++) {
                UNROLL for (int e = 0; e < Unit::SUMS; e += RUN) {
                    Pack<Sum, RUN> run;
                    UNROLL for (int r = 0; r < RUN; r++) run.at[r] = sums[i][j].at[e + r];
                    u32 row = first_row(i) - first + Unit::row(Unit::row_slot(e));
                    store(to + row * PITCH + first_column(j) + Unit::column(e), run);
                }
            }
        }
    }

#if UNIT == UNIT_WGMMA
    DEVICE void pin() {
        UNROLL for (int i = 0; i < DOWN; i++) {
            UNROLL for (int j = 0; j < ACROSS; j++) WaveGroup::pin(sums[i][j]);
        }
    }
#endif
};
