// Attention on NVIDIA's matrix unit, for f16, bf16 and tf32 rows that are whole, aligned chunks, and a positive scale.
// K gives: GROUPED, and as `tile_softmax.h`.

// A wave's results leave through its own rows of the queries' tile, so that they are stored a chunk at a time.
template <class K, class Scores, class Output, class QueryTile>
DEVICE void write_results(const TileSoftmax<K, Scores>& softmax, const Output& output, QueryTile tile) {
    typedef typename K::T T;
    constexpr int V = 16 / sizeof(T), SLOTS = Unit::LANE_ROWS;
    UNROLL for (int i = 0; i < Output::DOWN; i++) {
        f32 factors[SLOTS];
        UNROLL for (int slot = 0; slot < SLOTS; slot++) factors[slot] = softmax.reciprocal_of_total(i * SLOTS + slot);
        UNROLL for (int j = 0; j < Output::ACROSS; j++) {
            UNROLL for (int e = 0; e < Unit::SUMS; e += Unit::RUN) {
                const int slot = Unit::row_slot(e);
                const u32 column = j * 16 + Unit::column(e);
                Pack<f32, Unit::RUN> run;
                UNROLL for (int r = 0; r < Unit::RUN; r++) run.at[r] = output.sums[i][j].at[e + r] * factors[slot];
                store((T*)tile.chunk(Output::row(i * SLOTS + slot), column / V) + column % V, cast_all<T>(run));
            }
        }
        __syncwarp();
        const AttentionArguments<K>& args = softmax.args;
        UNROLL for (u32 first = 0; first < 16 * QueryTile::CHUNKS; first += WAVE) {
            const u32 row = Output::first_row(i) + (first + lane_id()) / QueryTile::CHUNKS;
            const i32 query = softmax.block.first_query + row, chunk = (first + lane_id()) % QueryTile::CHUNKS;
            if (query >= args.queries || chunk * V >= args.width) continue;
            *(Chunk*)(softmax.block.out + query * args.out.strides[2] + chunk * V) = *(Chunk*)tile.chunk(row, chunk);
        }
    }
}

template <class K> DEVICE void flash_attention(const AttentionArguments<K>& args) {
    typedef typename K::T T;
    constexpr int V = 16 / sizeof(T);
    typedef Tile<K::QUERIES, K::PADDED / V> QueryTile;
    typedef Tile<K::KEYS, K::PADDED / V> KeyTile;
    typedef MatrixProduct<T, K::QUERIES, K::KEYS, K::THREADS / WAVE, 1, K::GROUPED> Scores;
    typedef MatrixProduct<T, K::QUERIES, K::PADDED, K::THREADS / WAVE, 1, K::GROUPED> Output;
    static_assert(QueryTile::BYTES + 4 * KeyTile::BYTES <= K::SHARED_BYTES, "");
    SHARED_TILES(shared, K::SHARED_BYTES);
    const QueryTile query_tile{shared};
    auto key_tile = [&](int stage) { return KeyTile{shared + QueryTile::BYTES + 2 * stage * KeyTile::BYTES}; };
    auto value_tile = [&](int stage) { return KeyTile{key_tile(stage).base + KeyTile::BYTES}; };
    const AttentionBlock<K> block(args);
    await_inputs();

    TileCopy<QueryTile, K::THREADS> query_copy;
    TileCopy<KeyTile, K::THREADS> key_copy, value_copy;
    auto start_keys = [&](int stage, i32 first) {
        start_rows(key_copy, key_tile(stage), block.k, args.k.strides[2], first, args.keys, args.depth);
        start_rows(value_copy, value_tile(stage), block.v, args.v.strides[2], first, args.keys, args.width);
        commit_copies();
    };
    start_rows(query_copy, query_tile, block.q, args.q.strides[2], block.first_query, args.queries, args.depth);
    query_copy.land(query_tile);
    start_keys(0, 0);

    TileSoftmax<K, Scores> softmax(args, block);
    Output output;
    output.clear();

    int stage = 0;
    ROLLED for (i32 first_key = 0; first_key < block.visible_keys; first_key += K::KEYS, stage ^= 1) {
        key_copy.land(key_tile(stage));
        value_copy.land(value_tile(stage));
        await_copies<0>();
        output.finish();
        __syncthreads();
        Scores scores;
        const bool more = first_key + K::KEYS < block.visible_keys;
        if (more && !K::GROUPED) start_keys(stage ^ 1, first_key + K::KEYS);
        scores.template multiply<false>(query_tile, key_tile(stage));
        if (more && K::GROUPED) start_keys(stage ^ 1, first_key + K::KEYS);
        scores.finish();

        softmax.update(scores, first_key);
        output.visit([&](f32& sum, int r, i32) { sum *= softmax.decay[r]; });
        output.multiply_held(scores, value_tile(stage));
    }
    output.finish();

    await_copies<0>();
    __syncthreads();
    write_results(softmax, output, query_tile);
}
