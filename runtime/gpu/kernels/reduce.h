// Folds an expression along one axis. K gives: Expression, Fold, Result, ALONG_COLUMNS.
//
// If the axis is the columns, a team takes a row. Otherwise it is the last of the row coordinates, and a team takes a
// run of V columns.

template <class K> struct ReduceArguments {
    Bindings<typename K::Expression> expression;
    Divisor row_runs;
    u32 items, lanes;
    i32 size, divisor;
};

template <class K> DEVICE void reduce(const ReduceArguments<K>& args) {
    typedef typename K::Expression E;
    typedef typename K::Fold Fold;
    constexpr int RESULTS = K::ALONG_COLUMNS ? 1 : E::V, STEP = K::ALONG_COLUMNS ? E::V : 1;
    __shared__ typename Fold::State shared[RESULTS][K::THREADS];
    await_inputs();
    const Team<K::THREADS, K::ALONG_COLUMNS> team(args.lanes);
    const bool active = team.item < args.items;
    u32 row = active ? team.item : 0;
    const i32 column = K::ALONG_COLUMNS ? 0 : args.row_runs.split(row) * E::V;
    const Place<E::RANK> first = args.expression.rows.locate(K::ALONG_COLUMNS ? row : row * args.size, column);

    typename Fold::State states[RESULTS];
    UNROLL for (int j = 0; j < RESULTS; j++) states[j] = Fold::empty();
    _Pragma("unroll 4") for (u32 at = team.lane * STEP; at < (active ? (u32)args.size : 0); at += team.lanes * STEP) {
        Place<E::RANK> place = first;
        place.at[K::ALONG_COLUMNS ? E::RANK : E::RANK - 1] += at;
        const auto inputs = args.expression.read(place);
        UNROLL for (int j = 0; j < E::V; j++) {
            auto one = Fold::of(E::evaluate(inputs, j, args.expression.scalars, 0), at + j % STEP);
            states[j % RESULTS] = Fold::join(states[j % RESULTS], one);
        }
    }

    for (u32 half = team.lanes / 2; half > 0; half /= 2) {
        if (team.lane >= half && team.lane < 2 * half) {
            UNROLL for (int j = 0; j < RESULTS; j++) shared[j][threadIdx.x] = states[j];
        }
        __syncthreads();
        if (team.lane < half) {
            UNROLL for (int j = 0; j < RESULTS; j++) {
                states[j] = Fold::join(states[j], shared[j][threadIdx.x + half * team.spacing]);
            }
        }
    }
    if (!active || team.lane > 0) return;
    Pack<typename K::Result, RESULTS> results;
    UNROLL for (int j = 0; j < RESULTS; j++) {
        results.at[j] = cast<typename K::Result>(Fold::result(states[j], args.divisor));
    }
    args.expression.out.template write<STRIDED>(first, results);
}
