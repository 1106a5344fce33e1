// What the attention kernels that multiply tiles share. Scores stay in f32. K gives: T, Mask, MASKED, MASK_VARIES (from
// query to query), QUERIES, KEYS and PADDED (the head size).

// Starts copying rows [first, ..) of a head. What lies past its last row or column becomes 0.
template <class Copy, class TileType, class T>
DEVICE void start_rows(Copy& copy, TileType tile, const T* head, i32 stride, i32 first, i32 rows, i32 columns) {
    constexpr int V = 16 / sizeof(T);
    const T* start = settled(head + (i64)(first + Copy::row(0)) * stride + Copy::chunk() * V);
    UNROLL for (int pass = 0; pass < Copy::PASSES; pass++) {
        const i32 row = first + Copy::row(pass);
        const T* line = start + (i64)(pass * Copy::STEP) * stride;
        UNROLL for (int panel = 0; panel < Copy::PANELS; panel++) {
            const i32 column = Copy::chunk(panel) * V;
            copy.start(tile, pass, panel, line + panel * TileType::PANEL_CHUNKS * V, (row < rows) & (column < columns));
        }
    }
}

// The softmax of the rows that a lane holds scores of, a tile of keys at a time. Its values are 2^LIFT times too large.
template <class K, class Scores, int LIFT = 0> struct TileSoftmax {
    static constexpr int ROWS = Scores::LANE_ROWS;
    const AttentionArguments<K>& args;
    const AttentionBlock<K>& block;
    // Without a mask the scale is applied inside the exponential, at no cost.
    const f32 scale = args.scale, exponent_scale = K::MASKED ? LOG2_E : scale * LOG2_E;
    const i32 seen_by_all = block.seen_by(args, block.first_query);
    // The caller adds this lane's values to `total`.
    f32 total[ROWS] = {};
    // The greatest score when the row was last rescaled.
    f32 top[ROWS];
    // This lane's greatest score, and the factor of the last rescaling.
    f32 greatest[ROWS], decay[ROWS];

    DEVICE TileSoftmax(const AttentionArguments<K>& args, const AttentionBlock<K>& block) : args(args), block(block) {
        UNROLL for (int r = 0; r < ROWS; r++) top[r] = lowest<f32>();
    }

    // ROW_PEERS are the bits in which the lanes that share a row differ.
    template <class Fold> static DEVICE f32 fold_row(f32 x) {
        UNROLL for (int mask = 1; mask < WAVE; mask *= 2) {
            if (Scores::ROW_PEERS & mask) x = Fold::join(x, shuffle_xor(x, mask));
        }
        return x;
    }

    static DEVICE f32 shift_for(f32 top) { return top == lowest<f32>() ? 0 : top; }

    // Masks the scores, and finds the greatest.
    DEVICE void take(Scores& scores, i32 first_key) {
        if constexpr (K::MASKED) {
            // gfx906 has no registers to keep each row's offset in.
            const i32 first_row = K::MASK_VARIES ? afresh(Scores::row(0)) : 0;
            scores.visit([&](f32& score, int r, i32 column) {
                const i32 row = first_row + (Scores::row(r) - Scores::row(0));
                i32 query = K::MASK_VARIES ? lesser(block.first_query + row, args.queries - 1) : 0;
                i32 key = lesser(first_key + column, args.keys - 1);
                score = score * scale + value_of(block.mask[query * args.mask.strides[2] + key * args.mask.strides[3]]);
            });
        }
        if (first_key + K::KEYS > seen_by_all) {
            i32 seen[ROWS];
            UNROLL for (int r = 0; r < ROWS; r++) {
                seen[r] = block.seen_by(args, block.first_query + afresh(Scores::row(r))) - first_key;
            }
            scores.visit([&](f32& score, int r, i32 column) {
                if (column >= seen[r]) score = lowest<f32>();
            });
        }
        UNROLL for (int r = 0; r < ROWS; r++) greatest[r] = top[r];
        scores.visit([&](f32& score, int r, i32) { greatest[r] = ::fmaxf(greatest[r], score); });
    }

    // Whether, without `follow_greatest`, one of this lane's values would be over 2^headroom times too large.
    DEVICE bool has_outgrown(f32 headroom) const {
        bool any = false;
        UNROLL for (int r = 0; r < ROWS; r++) any |= (greatest[r] - top[r]) * exponent_scale > headroom;
        return any;
    }

    // The caller then multiplies what it has added up by `decay`.
    DEVICE void follow_greatest() {
        UNROLL for (int r = 0; r < ROWS; r++) {
            const f32 new_top = fold_row<FoldMax<f32>>(greatest[r]);
            decay[r] = quick_exp2((top[r] - shift_for(new_top)) * exponent_scale);
            top[r] = new_top;
            total[r] *= decay[r];
        }
    }

    DEVICE void exponentiate(Scores& scores) const {
        scores.visit([&](f32& score, int r, i32) {
            // A mask may be near the least float, which must cancel before it is multiplied.
            const f32 by = exponent_scale, from = shift_for(top[r]);
            if constexpr (LIFT == 0) score = quick_exp2(K::MASKED ? (score - from) * by : score * by - from * by);
            else score = quick_exp2(K::MASKED ? (score - from) * by + LIFT : score * by + (LIFT - from * by));
        });
    }

    // All of the above, for a caller that rescales at every tile.
    DEVICE void update(Scores& scores, i32 first_key) {
        take(scores, first_key);
        follow_greatest();
        exponentiate(scores);
        scores.visit([&](f32& score, int r, i32) { total[r] += score; });
    }

    DEVICE f32 reciprocal_of_total(int r) const {
        const f32 sum = fold_row<FoldSum<f32>>(total[r]);
        return sum == 0 ? block.factor_if_unseen() : quick_reciprocal(sum);
    }
};
