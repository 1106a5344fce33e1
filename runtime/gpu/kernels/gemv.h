// A few rows times a matrix, which is read once and may be block-quantized.
//
// A block first makes its own copy of ROWS rows in shared memory: the values of the expression `Prologue`, perhaps
// normalised. Then teams of LANES threads, WAVE_LANES of them in each wave, take COLUMNS columns at a time, each thread
// DEPTH chunks of each in one step. K also gives: T, Epilogue, NORMALISES (with CENTRE, Parameter and
// AFFINE_IS_CONSTANT), PAIRED (whether f16 is multiplied in pairs), PREFETCHES (pieces of 2 KiB), BITS (0 for dense
// weights), and for quantized ones GROUP (weights that are sure to share a scale) and as `blocks.h`.

template <class K> struct GemvArguments {
    WeightRows weights;
    Bindings<typename K::Prologue> prologue;
    Bindings<typename K::Epilogue> epilogue;
    const typename K::Parameter *scale, *bias;
    f32 epsilon;
    i32 m, n, k, chunks, columns_per_block;  // `chunks` are those of a column's weights.
};

template <class K> struct GemvSizes {
    // Elements in a piece, which is 16 bytes of a row; weights in a chunk; and the pieces that go with a chunk.
    static constexpr int V = 16 / sizeof(typename K::T), WEIGHTS = K::BITS ? 128 / K::BITS : V, PIECES = WEIGHTS / V;
};

// The block's rows. Neighbouring lanes read the same piece of neighbouring chunks, so those lie side by side.
template <class K> struct GemvRows : GemvSizes<K> {
    typedef typename K::T T;
    typedef typename K::Prologue E;
    using GemvSizes<K>::V;
    using GemvSizes<K>::PIECES;
    static constexpr int PITCH = K::SHARED_BYTES / 16 / K::ROWS / PIECES;
    struct Affine { Pack<typename K::Parameter, V> scale, bias; };
    const GemvArguments<K>& args;
    char* shared;

    DEVICE T* at(int row, u32 chunk, u32 piece) const { return (T*)(shared + ((row * PIECES + piece) * PITCH + chunk) * 16); }
    DEVICE T* at(int row, u32 piece) const { return at(row, piece / PIECES, piece % PIECES); }

    // A pair of codes is taken from the two halves of a word.
    DEVICE void put(int row, u32 piece, const Pack<f32, V>& values) const {
        constexpr int IN_WORD = K::PAIRED && K::BITS ? 32 / K::BITS : 2;
        Pack<f32, V> ordered;
        UNROLL for (int j = 0; j < V; j++) {
            ordered.at[j] = values.at[j / IN_WORD * IN_WORD + j % IN_WORD / 2 + j % 2 * (IN_WORD / 2)];
        }
        store(at(row, piece), cast_all<T>(ordered));
    }

    // What lies past k is 0.
    DEVICE void evaluate(int row) const {
        constexpr int RUNS = V / E::V, TOGETHER = RUNS == 1 && !K::NORMALISES ? 3 : 1;
        auto place = args.prologue.rows.locate(lesser<i32>(blockIdx.y * K::ROWS + row, args.m - 1), 0);
        ROLLED for (i32 first = threadIdx.x; first < args.chunks * PIECES; first += TOGETHER * K::THREADS) {
            typename E::Inputs inputs[TOGETHER][RUNS];
            UNROLL for (int t = 0; t < TOGETHER; t++) {
                UNROLL for (int run = 0; run < RUNS; run++) {
                    place.at[E::RANK] = lesser((first + t * K::THREADS) * V + run * E::V, args.k - E::V);
                    inputs[t][run] = args.prologue.read(place);
                }
            }
            UNROLL for (int t = 0; t < TOGETHER; t++) {
                const i32 piece = first + t * K::THREADS;
                if (piece >= args.chunks * PIECES) continue;
                Pack<f32, V> values;
                UNROLL for (int j = 0; j < V; j++) {
                    const f32 value = E::evaluate(inputs[t][j / E::V], j % E::V, args.prologue.scalars, 0);
                    values.at[j] = piece * V + j / E::V * E::V < args.k ? value : 0;
                }
                if constexpr (K::NORMALISES) store(at(row, piece), cast_all<T>(values));
                else put(row, piece, values);
            }
        }
    }

    // A normalised row is whole pieces.
    DEVICE Affine affine(i32 piece) const {
        const i32 first = lesser(piece * V, args.k - V);
        return {load<V>(args.scale + first), load<V>(args.bias + first)};
    }

    // Each thread reads only the pieces that it wrote.
    template <class Term> DEVICE f32 mean(int row, f32* waves, Term term) const {
        f32 total = 0;
        ROLLED for (i32 piece = threadIdx.x; piece * V < args.k; piece += K::THREADS) {
            const auto values = load<V>(at(row, piece));
            UNROLL for (int j = 0; j < V; j++) total += term(value_of(values.at[j]));
        }
        UNROLL for (int mask = 1; mask < WAVE; mask *= 2) total += shuffle_xor(total, mask);
        if (threadIdx.x % WAVE == 0) waves[threadIdx.x / WAVE] = total;
        __syncthreads();
        total = 0;
        UNROLL for (int wave = 0; wave < K::THREADS / WAVE; wave++) total += waves[wave];
        return total / args.k;
    }

    // `own` is for the thread's first piece.
    DEVICE void normalise(int row, Affine own) const {
        __shared__ f32 waves[K::ROWS][2][K::THREADS / WAVE];
        const f32 centre = K::CENTRE ? mean(row, waves[row][0], [](f32 x) { return x; }) : 0;
        const f32 variance = mean(row, waves[row][1], [&](f32 x) { return (x - centre) * (x - centre); });
        const f32 gain = quick_reciprocal(mode_sqrt(variance + args.epsilon));
        ROLLED for (i32 piece = threadIdx.x; piece * V < args.k; piece += K::THREADS) {
            if (piece >= K::THREADS) own = affine(piece);
            auto values = cast_all<f32>(load<V>(at(row, piece)));
            UNROLL for (int j = 0; j < V; j++) {
                values.at[j] = (values.at[j] - centre) * gain * value_of(own.scale.at[j]) + value_of(own.bias.at[j]);
            }
            put(row, piece, values);
        }
    }
};

// One chunk of each of a team's columns.
template <class K> struct GemvWeights : GemvSizes<K> {
    typedef typename K::T T;
    using GemvSizes<K>::V;
    using GemvSizes<K>::WEIGHTS;
    static constexpr int GROUP = K::BITS ? K::GROUP : V, GROUPS = WEIGHTS / GROUP;
    Chunk codes[K::COLUMNS];
    BlockScale<K> blocks[K::COLUMNS][GROUPS];

    // Columns past `end` repeat the last.
    DEVICE void read(const WeightRows& rows, i32 first, i32 end, u32 chunk) {
        UNROLL for (int c = 0; c < K::COLUMNS; c++) {
            const u32 column = lesser(first + c, end - 1);
            codes[c] = read_streaming(rows.codes + (u64)column * (u32)rows.row_bytes + chunk * 16);
            if constexpr (K::BITS > 0) {
                UNROLL for (int g = 0; g < GROUPS; g++) {
                    blocks[c][g] = BlockScale<K>::read(rows, column, chunk * WEIGHTS + g * GROUP);
                }
            }
        }
    }

    // Adds the products of column `c` with one piece of each row.
    DEVICE void add_piece(const WeightRows& rows, int c, int piece, const Pack<T, V>* x, f32* sums) const {
        const auto words = bits_as<Pack<u32, 4>>(codes[c]);
        const BlockScale<K>& block = blocks[c][piece * V / GROUP];
        UNROLL for (int j = 0; j < V; j += K::PAIRED ? 2 : 1) {
            const int bit = (piece * V + j) * K::BITS;
            if constexpr (K::PAIRED) {
#if API == API_HIP
                u32 pair = words.at[j / 2];
                if constexpr (K::BITS > 0) pair = block.level_pair(words.at[bit / 32], bit % 32 / 2);
                UNROLL for (int r = 0; r < K::ROWS; r++) sums[r] = dot2(pair, bits_as<Pack<u32, 4>>(x[r]).at[j / 2], sums[r]);
#endif
            } else {
                f32 level;
                if constexpr (K::BITS > 0) level = block.level(rows, words.at[bit / 32], bit % 32);
                else level = value_of(bits_as<Pack<T, V>>(words).at[j]);
                UNROLL for (int r = 0; r < K::ROWS; r++) sums[r] += level * value_of(x[r].at[j]);
            }
        }
    }

#if CUDA_ARCH >= 80
    // The matrix unit as a dot product for each lane, whose chunk has a scale of its own. The four lanes of a team share
    // one row of the left fragment. The right one is zero but for the two columns of the result that each lane gets,
    // where it has that lane's part of two rows. The whole wave must come here.
    DEVICE void multiply_on_unit(const GemvRows<K>& rows, u32 chunk, bool counts, f32 (&sums)[K::COLUMNS][K::ROWS]) const {
        static_assert(K::WAVE_LANES == 4 && K::COLUMNS % 2 == 0, "");
        const u32 own_row = threadIdx.x / 4 % 2;
        const bool supplies = threadIdx.x % WAVE / 8 == threadIdx.x % 4 && own_row < K::ROWS;
        UNROLL for (int r = 0; r < K::ROWS; r += 2) {
            UNROLL for (int g = 0; g < GROUPS; g++) {
                f32 unscaled[K::COLUMNS / 2][4] = {};
                UNROLL for (int piece = g * GROUP / V; piece < (g + 1) * GROUP / V; piece++) {
                    Pack<u32, 4> x{};
                    if (supplies) x = load<4>((const u32*)rows.at(r + own_row, chunk, piece));
                    auto pair = [&](int c, int j) {
                        const int bit = (piece * V + 2 * j) * K::BITS;
                        return blocks[c][g].level_pair(codes[c].word[bit / 32], bit % 32 / 2);
                    };
                    UNROLL for (int c = 0; c < K::COLUMNS; c += 2) {
                        UNROLL for (int j = 0; j < 4; j += 2) {
                            f32* d = unscaled[c / 2];
                            asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
                                "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                                : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
                                : "r"(pair(c, j)), "r"(pair(c + 1, j)), "r"(pair(c, j + 1)), "r"(pair(c + 1, j + 1)),
                                  "r"(x.at[j]), "r"(x.at[j + 1]));
                        }
                    }
                }
                UNROLL for (int c = 0; c < K::COLUMNS; c++) {
                    UNROLL for (int i = 0; i < 2 && r + i < K::ROWS; i++) {
                        if (counts) sums[c][r + i] += unscaled[c / 2][c % 2 * 2 + i] * value_of(blocks[c][g].scale);
                    }
                }
            }
        }
    }
#endif

    DEVICE void multiply(const GemvRows<K>& rows, u32 chunk, f32 (&sums)[K::COLUMNS][K::ROWS]) const {
        UNROLL for (int g = 0; g < GROUPS; g++) {
            f32 unscaled[K::COLUMNS][K::ROWS] = {};
            UNROLL for (int piece = g * GROUP / V; piece < (g + 1) * GROUP / V; piece++) {
                Pack<T, V> x[K::ROWS];
                UNROLL for (int r = 0; r < K::ROWS; r++) x[r] = load<V>(rows.at(r, chunk, piece));
                UNROLL for (int c = 0; c < K::COLUMNS; c++) {
                    add_piece(rows.args.weights, c, piece, x, K::BITS ? unscaled[c] : sums[c]);
                }
                keep_order();
            }
            if constexpr (K::BITS > 0) {
                UNROLL for (int c = 0; c < K::COLUMNS; c++) {
                    UNROLL for (int r = 0; r < K::ROWS; r++) sums[c][r] += unscaled[c][r] * value_of(blocks[c][g].scale);
                }
            }
        }
    }
};

template <class K> struct GemvTeam {
    static constexpr int WAVES = K::LANES / K::WAVE_LANES, IN_WAVE = WAVE / K::WAVE_LANES, RESULTS = K::COLUMNS * K::ROWS;
    static_assert(RESULTS <= K::LANES, "each result has a lane");

    static DEVICE i32 number() { return threadIdx.x / WAVE / WAVES * IN_WAVE + threadIdx.x % WAVE / K::WAVE_LANES; }
    static DEVICE i32 own_wave() { return threadIdx.x / WAVE % WAVES; }
    static DEVICE i32 lane() { return own_wave() * K::WAVE_LANES + threadIdx.x % K::WAVE_LANES; }
    // A wave's chunks of one step lie together.
    static DEVICE i32 chunk(int d) { return (own_wave() * K::DEPTH + d) * K::WAVE_LANES + threadIdx.x % K::WAVE_LANES; }

    // Gives lane i the total of the team's i-th sums. `parity` alternates, which spares a barrier.
    static DEVICE f32 total(f32 (&sums)[K::COLUMNS][K::ROWS], u32 parity) {
        __shared__ f32 of_waves[2][WAVES == 1 ? 1 : K::THREADS / K::LANES][WAVES][RESULTS];
        f32 own = 0;
        UNROLL for (int i = 0; i < RESULTS; i++) {
            f32 sum = sums[i % K::COLUMNS][i / K::COLUMNS];
            UNROLL for (int mask = 1; mask < K::WAVE_LANES; mask *= 2) sum += shuffle_xor(sum, mask);
            if (WAVES == 1 && lane() == i) own = sum;
            if (WAVES > 1 && threadIdx.x % K::WAVE_LANES == 0) of_waves[parity][number()][own_wave()][i] = sum;
        }
        if constexpr (WAVES > 1) {
            __syncthreads();
            if (lane() < RESULTS) {
                UNROLL for (int wave = 0; wave < WAVES; wave++) own += of_waves[parity][number()][wave][lane()];
            }
        }
        return own;
    }
};

template <class K> DEVICE void gemv(const GemvArguments<K>& args) {
    typedef GemvTeam<K> Team;
    constexpr int ROUND = K::THREADS / K::LANES * K::COLUMNS, STEP = K::LANES * K::DEPTH;
    constexpr bool ON_UNIT = API == API_CUDA && K::PAIRED;
    SHARED_TILES(shared, K::SHARED_BYTES);
    const GemvRows<K> rows{{}, args, shared};
    const WeightRows matrix = args.weights;
    const i32 lane = Team::lane(), team_offset = Team::number() * K::COLUMNS, chunks = args.chunks;
    const i32 first = blockIdx.x * args.columns_per_block, end = lesser(first + args.columns_per_block, args.n);

    GemvWeights<K> held[K::DEPTH] = {};
    auto has_work = [&](i32 round, i32 chunk) { return round + team_offset < end && chunk < chunks; };
    auto read = [&](i32 round, i32 step) {
        UNROLL for (int d = 0; d < K::DEPTH; d++) {
            const i32 chunk = step + Team::chunk(d);
            if (has_work(round, chunk)) held[d].read(matrix, round + team_offset, end, chunk);
        }
    };

    // Weights are on their way while the kernel before this one still runs.
    read(first, 0);
    constexpr u32 PREFETCH_BYTES = 2048;
    const u32 bytes = (end - first) * (u32)matrix.row_bytes, offset = threadIdx.x * PREFETCH_BYTES;
    if ((i32)threadIdx.x < K::PREFETCHES && offset < bytes && (first + ROUND < end || STEP < chunks)) {
        prefetch(matrix.codes + first * matrix.row_bytes + offset, lesser(bytes - offset, PREFETCH_BYTES));
    }
    typename GemvRows<K>::Affine affine;
    if constexpr (K::NORMALISES && K::AFFINE_IS_CONSTANT) affine = rows.affine(threadIdx.x);
    await_inputs();
    if constexpr (K::NORMALISES && !K::AFFINE_IS_CONSTANT) affine = rows.affine(threadIdx.x);

    auto column = [&](i32 round) { return round + team_offset + lane % K::COLUMNS; };
    const i32 row = blockIdx.y * K::ROWS + lane / K::COLUMNS;
    auto place = args.epilogue.rows.locate(lesser(row, args.m - 1), lesser(column(first), end - 1));
    auto inputs = args.epilogue.read(place);
    ROLLED for (int r = 0; r < K::ROWS; r++) {
        rows.evaluate(r);
        if constexpr (K::NORMALISES) rows.normalise(r, affine);
    }
    __syncthreads();

    f32 sums[K::COLUMNS][K::ROWS] = {};
    ROLLED for (i32 round = first, step = 0, parity = 0; round < end;) {
        UNROLL for (int d = 0; d < K::DEPTH; d++) {
            const i32 chunk = step + Team::chunk(d);
            if constexpr (ON_UNIT) {
                held[d].multiply_on_unit(rows, lesser(chunk, chunks - 1), has_work(round, chunk), sums);
            } else {
                if (has_work(round, chunk)) held[d].multiply(rows, chunk, sums);
            }
        }
        const i32 own_column = column(round);
        step += STEP;
        if (step >= chunks) step = 0, round += ROUND;
        read(round, step);
        if (step > 0) continue;

        const f32 total = Team::total(sums, parity ^= 1);
        if (lane < Team::RESULTS && row < args.m && own_column < end) {
            args.epilogue.finish(place, inputs, Pack<f32, 1>{total});
        }
        place.at[K::Epilogue::RANK] = lesser(column(round), end - 1);
        if (round < end) inputs = args.epilogue.read(place);
        UNROLL for (int i = 0; i < K::COLUMNS * K::ROWS; i++) sums[i / K::ROWS][i % K::ROWS] = 0;
    }
}
