// Folds an expression along one axis. K gives: Expression, Fold, Result, ALONG_COLUMNS.
//
// If the axis is the columns, a team takes a row. Otherwise it is the last of the row coordinates, and a team takes a
// run of V columns. When there are few results, the blocks with one `blockIdx.x` each take a part of the axis.
// `ReduceArguments` is defined in `lower/folds.rs`.

template <class K> DEVICE void reduce(const ReduceArguments<K>& args) {
    typedef typename K::Expression E;
    typedef typename K::Fold Fold;
    constexpr int RESULTS = K::ALONG_COLUMNS ? 1 : E::V, STEP = K::ALONG_COLUMNS ? E::V : 1;
    constexpr int TOGETHER = sizeof(typename E::Inputs) <= 32 ? 8 : 4, PARTS_TOGETHER = 4;  // Reads in flight.
    typedef Pack<typename Fold::State, RESULTS> States;
    __shared__ typename Fold::State shared[RESULTS][K::THREADS];
    __shared__ u32 is_last;
    await_inputs();
    const Team<K::THREADS, K::ALONG_COLUMNS> team(args.lanes);
    const bool active = team.item < args.items;
    u32 row = active ? team.item : 0;
    const i32 column = K::ALONG_COLUMNS ? 0 : args.row_runs.split(row) * E::V;
    const Place<E::RANK> first = args.expression.rows.locate(K::ALONG_COLUMNS ? row : row * args.size, column);

    States states;
    auto clear = [&] { UNROLL for (int j = 0; j < RESULTS; j++) states.at[j] = Fold::empty(); };
    // Leaves the team's states with its first lane.
    auto join_lanes = [&] {
        ROLLED for (u32 half = team.lanes / 2; half > 0; half /= 2) {
            if (team.lane >= half && team.lane < 2 * half) {
                UNROLL for (int j = 0; j < RESULTS; j++) shared[j][threadIdx.x] = states.at[j];
            }
            __syncthreads();
            if (team.lane >= half) continue;
            UNROLL for (int j = 0; j < RESULTS; j++) {
                states.at[j] = Fold::join(states.at[j], shared[j][threadIdx.x + half * team.spacing]);
            }
        }
    };

    clear();
    const u32 end = active ? args.size : 0, stride = gridDim.y * team.lanes * STEP;
    ROLLED for (u32 start = (blockIdx.y * team.lanes + team.lane) * STEP; start < end; start += TOGETHER * stride) {
        typename E::Inputs inputs[TOGETHER];
        UNROLL for (int t = 0; t < TOGETHER; t++) {
            Place<E::RANK> place = first;
            place.at[K::ALONG_COLUMNS ? E::RANK : E::RANK - 1] += start + t * stride;
            if (start + t * stride < end) inputs[t] = args.expression.read(place);
        }
        UNROLL for (int t = 0; t < TOGETHER; t++) {
            const u32 at = start + t * stride;
            if (at >= end) break;
            UNROLL for (int j = 0; j < E::V; j++) {
                const auto one = Fold::of(E::evaluate(inputs[t], j, args.expression.scalars, 0), at + j % STEP);
                states.at[j % RESULTS] = Fold::join(states.at[j % RESULTS], one);
            }
        }
    }
    join_lanes();

    if (gridDim.y > 1) {
        typename Fold::State* parts = (typename Fold::State*)args.partial_states + team.item * gridDim.y * RESULTS;
        if (active && team.lane == 0) store(parts + blockIdx.y * RESULTS, states);
        if (!arrives_last(args.counters, &is_last)) return;
        clear();
        ROLLED for (u32 start = team.lane; active && start < gridDim.y; start += PARTS_TOGETHER * team.lanes) {
            States read[PARTS_TOGETHER];
            UNROLL for (int t = 0; t < PARTS_TOGETHER; t++) {
                read[t] = load<RESULTS>(parts + lesser<u32>(start + t * team.lanes, gridDim.y - 1) * RESULTS);
            }
            UNROLL for (int t = 0; t < PARTS_TOGETHER; t++) {
                if (start + t * team.lanes >= gridDim.y) break;
                UNROLL for (int j = 0; j < RESULTS; j++) states.at[j] = Fold::join(states.at[j], read[t].at[j]);
            }
        }
        join_lanes();
    }
    if (!active || team.lane > 0) return;
    Pack<typename K::Result, RESULTS> results;
    UNROLL for (int j = 0; j < RESULTS; j++) {
        results.at[j] = cast<typename K::Result>(Fold::result(states.at[j], args.size));
    }
    args.expression.out.template write<STRIDED>(first, results);
}
