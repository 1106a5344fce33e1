// A few rows times a matrix, which is read once and may be block-quantized.
//
// A block first makes its own copy of ROWS rows in shared memory: the values of the expression `Prologue`, perhaps
// normalised. Then teams of LANES threads take COLUMNS columns at a time, each thread DEPTH chunks of each in one step.
// K also gives: T, Epilogue, NORMALISES (with CENTRE and Parameter), PAIRED (whether f16 is multiplied in pairs), BITS
// (0 for dense weights), and for quantized ones GROUP (weights that are sure to share a scale) and as `blocks.h`.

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

// Gives lane i of each team the total of the team's i-th sums.
template <class K> DEVICE f32 team_total(f32 (&sums)[K::COLUMNS][K::ROWS]) {
    constexpr int COUNT = K::COLUMNS * K::ROWS;
    static_assert(COUNT <= K::LANES && COUNT <= WAVE, "each result has a lane");
    f32 own = 0;
    UNROLL for (int i = 0; i < COUNT; i++) {
        f32 total = sums[i % K::COLUMNS][i / K::COLUMNS];
        UNROLL for (int mask = 1; mask < K::LANES && mask < WAVE; mask *= 2) total += shuffle_xor(total, mask);
        if (threadIdx.x % COUNT == i) own = total;
    }
    if constexpr (K::LANES > WAVE) {
        __shared__ f32 waves[K::THREADS / WAVE][COUNT];
        __syncthreads();
        if (threadIdx.x % WAVE < COUNT) waves[threadIdx.x / WAVE][threadIdx.x % COUNT] = own;
        __syncthreads();
        own = 0;
        UNROLL for (int wave = 0; wave < K::LANES / WAVE; wave++) {
            own += waves[threadIdx.x / K::LANES * (K::LANES / WAVE) + wave][threadIdx.x % COUNT];
        }
    }
    return own;
}

template <class K> DEVICE void gemv(const GemvArguments<K>& args) {
    constexpr int ROUND = K::THREADS / K::LANES * K::COLUMNS, STEP = K::LANES * K::DEPTH;
    SHARED_TILES(shared, K::SHARED_BYTES);
    const GemvRows<K> rows{{}, args, shared};
    const WeightRows matrix = args.weights;
    const i32 lane = threadIdx.x % K::LANES, team_offset = threadIdx.x / K::LANES * K::COLUMNS, chunks = args.chunks;
    const i32 first = blockIdx.x * args.columns_per_block, end = lesser(first + args.columns_per_block, args.n);

    GemvWeights<K> held[K::DEPTH];
    auto has_work = [&](i32 round, i32 chunk) { return round + team_offset < end && chunk < chunks; };
    auto read = [&](i32 round, i32 step) {
        UNROLL for (int d = 0; d < K::DEPTH; d++) {
            const i32 chunk = step + d * K::LANES + lane;
            if (has_work(round, chunk)) held[d].read(matrix, round + team_offset, end, chunk);
        }
    };

    // Weights are on their way while the kernel before this one still runs.
    read(first, 0);
    constexpr u32 PREFETCH_BYTES = 2048;
    const u32 bytes = (end - first) * (u32)matrix.row_bytes, offset = threadIdx.x * PREFETCH_BYTES;
    if (threadIdx.x < PREFETCHES && offset < bytes && (first + ROUND < end || STEP < chunks)) {
        prefetch(matrix.codes + first * matrix.row_bytes + offset, lesser(bytes - offset, PREFETCH_BYTES));
    }
    typename GemvRows<K>::Affine affine;
    if constexpr (K::NORMALISES) affine = rows.affine(threadIdx.x);
    await_inputs();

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
    ROLLED for (i32 round = first, step = 0; round < end;) {
        UNROLL for (int d = 0; d < K::DEPTH; d++) {
            const i32 chunk = step + d * K::LANES + lane;
            if (has_work(round, chunk)) held[d].multiply(rows, chunk, sums);
        }
        const i32 own_column = column(round);
        step += STEP;
        if (step >= chunks) step = 0, round += ROUND;
        read(round, step);
        if (step > 0) continue;

        const f32 total = team_total<K>(sums);
        if (lane < K::COLUMNS * K::ROWS && row < args.m && own_column < end) {
            args.epilogue.finish(place, inputs, Pack<f32, 1>{total});
        }
        place.at[K::Epilogue::RANK] = lesser(column(round), end - 1);
        if (round < end) inputs = args.epilogue.read(place);
        UNROLL for (int i = 0; i < K::COLUMNS * K::ROWS; i++) sums[i / K::ROWS][i % K::ROWS] = 0;
    }
}
