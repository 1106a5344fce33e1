// Attention on the matrix unit, for f16 and bf16 rows that are whole, aligned chunks, and a positive scale. Scores stay
// in f32. K gives: T, Mask, MASKED, MASK_VARIES (from query to query), QUERIES, KEYS, PADDED (the head size), GROUPED.

// Starts copying rows [first, ..) of a head. What lies past its last row or column becomes 0.
template <class Copy, class TileType, class T>
DEVICE void start_rows(Copy& copy, TileType tile, const T* head, i32 stride, i32 first, i32 rows, i32 columns) {
    const T* start = settled(head + (i64)(first + Copy::row(0)) * stride + Copy::chunk() * 8);
    UNROLL for (int pass = 0; pass < Copy::PASSES; pass++) {
        const i32 row = first + Copy::row(pass);
        const T* line = start + (i64)(pass * Copy::STEP) * stride;
        UNROLL for (int panel = 0; panel < Copy::PANELS; panel++) {
            const i32 column = Copy::chunk(panel) * 8;
            copy.start(tile, pass, panel, line + panel * TileType::PANEL_CHUNKS * 8, (row < rows) & (column < columns));
        }
    }
}

template <class Fold> DEVICE f32 fold_row_peers(f32 x) {
    UNROLL for (int mask = Unit::ROW_PEERS_FROM; mask < Unit::ROW_PEERS_TO; mask *= 2) {
        x = Fold::join(x, shuffle_xor(x, mask));
    }
    return x;
}

// Calls `visitor(sum, i, slot, column)` for each sum that this lane holds; `i` and `slot` tell its row.
template <class Product, class Visitor> DEVICE void visit_sums(Product& product, Visitor visitor) {
    UNROLL for (int i = 0; i < Product::DOWN; i++) {
        UNROLL for (int j = 0; j < Product::ACROSS; j++) {
            UNROLL for (int e = 0; e < Unit::SUMS; e++) {
                visitor(product.sums[i][j].at[e], i, Unit::row_slot(e), j * 16 + Unit::column(e));
            }
        }
    }
}

template <class K> DEVICE void flash_attention(const AttentionArguments<K>& args) {
    typedef typename K::T T;
    typedef Tile<K::QUERIES, K::PADDED / 8> QueryTile;
    typedef Tile<K::KEYS, K::PADDED / 8> KeyTile;
    typedef MatrixProduct<T, K::QUERIES, K::KEYS, K::THREADS / WAVE, 1, K::GROUPED> Scores;
    typedef MatrixProduct<T, K::QUERIES, K::PADDED, K::THREADS / WAVE, 1, K::GROUPED> Output;
    constexpr int DOWN = Scores::DOWN, SLOTS = Unit::LANE_ROWS;
    static_assert(QueryTile::BYTES + 4 * KeyTile::BYTES <= K::SHARED_BYTES, "");
    SHARED_TILES(shared, K::SHARED_BYTES);
    const QueryTile query_tile{shared};
    auto key_tile = [&](int stage) { return KeyTile{shared + QueryTile::BYTES + 2 * stage * KeyTile::BYTES}; };
    auto value_tile = [&](int stage) { return KeyTile{key_tile(stage).base + KeyTile::BYTES}; };
    auto row_of = [](int i, int slot) { return (i32)Scores::first_row(i) + Unit::row(slot); };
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

    // Without a mask the scale is applied inside the exponential, at no cost.
    const f32 scale = args.scale, exponent_scale = K::MASKED ? LOG2_E : scale * LOG2_E;
    const i32 seen_by_all = block.seen_by(args, block.first_query);
    f32 top[DOWN][SLOTS], total[DOWN][SLOTS] = {};
    UNROLL for (int r = 0; r < DOWN * SLOTS; r++) top[r / SLOTS][r % SLOTS] = lowest<f32>();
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

        if constexpr (K::MASKED) {
            visit_sums(scores, [&](f32& score, int i, int slot, i32 column) {
                i32 query = K::MASK_VARIES ? lesser(block.first_query + row_of(i, slot), args.queries - 1) : 0;
                i32 key = lesser(first_key + column, args.keys - 1);
                score = score * scale + value_of(block.mask[query * args.mask.strides[2] + key * args.mask.strides[3]]);
            });
        }
        if (first_key + K::KEYS > seen_by_all) {
            visit_sums(scores, [&](f32& score, int i, int slot, i32 column) {
                if (column >= block.seen_by(args, block.first_query + row_of(i, slot)) - first_key) {
                    score = lowest<f32>();
                }
            });
        }

        f32 shift[DOWN][SLOTS], decay[DOWN][SLOTS];
        UNROLL for (int r = 0; r < DOWN * SLOTS; r++) shift[r / SLOTS][r % SLOTS] = top[r / SLOTS][r % SLOTS];
        visit_sums(scores, [&](f32& score, int i, int slot, i32) { shift[i][slot] = ::fmaxf(shift[i][slot], score); });
        UNROLL for (int i = 0; i < DOWN; i++) {
            UNROLL for (int slot = 0; slot < SLOTS; slot++) {
                const f32 new_top = fold_row_peers<FoldMax<f32>>(shift[i][slot]);
                shift[i][slot] = new_top == lowest<f32>() ? 0 : new_top;
                decay[i][slot] = quick_exp2((top[i][slot] - shift[i][slot]) * exponent_scale);
                top[i][slot] = new_top;
                total[i][slot] *= decay[i][slot];
            }
        }
        visit_sums(scores, [&](f32& score, int i, int slot, i32) {
            // A mask may be near the least float, which must cancel before it is multiplied.
            const f32 by = exponent_scale, from = shift[i][slot];
            score = quick_exp2(K::MASKED ? (score - from) * by : score * by - from * by);
            total[i][slot] += score;
        });
        visit_sums(output, [&](f32& sum, int i, int slot, i32) { sum *= decay[i][slot]; });
        output.multiply_held(scores, value_tile(stage));
    }
    output.finish();

    // The results leave through the queries' tile, so that they are stored a chunk at a time.
    await_copies<0>();
    __syncthreads();
    UNROLL for (int i = 0; i < DOWN; i++) {
        UNROLL for (int slot = 0; slot < SLOTS; slot++) {
            const f32 sum = fold_row_peers<FoldSum<f32>>(total[i][slot]);
            total[i][slot] = sum == 0 ? 0 : quick_reciprocal(sum);
        }
        UNROLL for (int j = 0; j < Output::ACROSS; j++) {
            UNROLL for (int e = 0; e < Unit::SUMS; e += Unit::RUN) {
                const int slot = Unit::row_slot(e);
                const u32 column = j * 16 + Unit::column(e);
                Pack<f32, Unit::RUN> run;
                UNROLL for (int r = 0; r < Unit::RUN; r++) run.at[r] = output.sums[i][j].at[e + r] * total[i][slot];
                store((T*)query_tile.chunk(row_of(i, slot), column / 8) + column % 8, cast_all<T>(run));
            }
        }
    }
    __syncthreads();
    UNROLL for (int pass = 0; pass < query_copy.PASSES; pass++) {
        UNROLL for (int panel = 0; panel < query_copy.PANELS; panel++) {
            const i32 query = block.first_query + query_copy.row(pass), column = query_copy.chunk(panel) * 8;
            if (!query_copy.inside(pass) || query >= args.queries || column >= args.width) continue;
            *(Chunk*)(block.out + query * args.out.strides[2] + column) =
                *(Chunk*)query_copy.place(query_tile, pass, panel);
        }
    }
}
