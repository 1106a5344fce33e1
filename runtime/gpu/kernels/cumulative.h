// Running sums or products along the columns. Each lane of a team takes a stretch of its row, and starts from the
// totals of the stretches before it. K gives: T, Fold, RANK.

template <class K> struct CumulativeArguments {
    View<K::RANK> out, in;
    Rows<K::RANK> rows;
    u32 row_count, lanes, size, stretch;
};

template <class K> DEVICE void cumulative(const CumulativeArguments<K>& args) {
    typedef typename K::T T;
    typedef typename K::Fold Fold;
    typedef typename Fold::State State;
    __shared__ State totals[K::THREADS];
    await_inputs();
    const Team<K::THREADS, false> team(args.lanes);
    const bool active = team.item < args.row_count;
    const u32 begin = team.lane * args.stretch, end = active ? lesser(begin + args.stretch, args.size) : 0;
    Place<K::RANK> place = args.rows.locate(active ? team.item : 0, 0);
    auto fold_in = [&](State state, u32 at) {
        place.at[K::RANK] = at;
        return Fold::join(state, cast<State>(*args.in.template find<T>(place)));
    };

    State state = Fold::empty();
    if (team.lane + 1 < team.lanes) {
        for (u32 at = begin; at < end; at++) state = fold_in(state, at);
    }
    totals[threadIdx.x] = state;
    __syncthreads();
    state = Fold::empty();
    for (u32 back = team.lane; back > 0; back--) state = Fold::join(state, totals[threadIdx.x - back * team.spacing]);
    for (u32 at = begin; at < end; at++) {
        state = fold_in(state, at);
        *args.out.template find<T>(place) = cast<T>(state);
    }
}
