// Ways of combining many values into one. Each has a `State`, its `empty` value, `of` one value, `join` and `result`.

#define FOLD(Name, start, mode)                                         \
    template <class T> struct Name {                                    \
        typedef T State;                                                \
        static DEVICE T empty() { return start; }                       \
        static DEVICE T of(T value, i32) { return value; }              \
        static DEVICE T join(T a, T b) { return mode(a, b); }           \
        static DEVICE T result(T state, i32) { return state; }          \
    }
FOLD(FoldSum, (T)0, mode_add);
FOLD(FoldProduct, (T)1, mode_mul);
FOLD(FoldMax, lowest<T>(), mode_max);
FOLD(FoldMin, highest<T>(), mode_min);

template <class T> struct FoldMean : FoldSum<T> {
    static DEVICE T result(T sum, i32 count) { return sum / count; }
};
template <class T> struct FoldReplace {
    static DEVICE T join(T, T b) { return b; }
};

// The position of the first NaN, or else of the first value that no other beats.
template <class T, bool GREATEST> struct FoldPosition {
    struct State { T value; i32 position; };
    static DEVICE State empty() { return {GREATEST ? lowest<T>() : highest<T>(), highest<i32>()}; }
    static DEVICE State of(T value, i32 position) { return {value, position}; }
    static DEVICE bool beats(T a, T b) { return b == b && (a != a || (GREATEST ? a > b : a < b)); }
    static DEVICE State join(State a, State b) {
        bool first = beats(a.value, b.value) || (!beats(b.value, a.value) && a.position < b.position);
        return {first ? a.value : b.value, first ? a.position : b.position};
    }
    static DEVICE i64 result(State state, i32) { return state.position; }
};
template <class T> using FoldArgMax = FoldPosition<T, true>;
template <class T> using FoldArgMin = FoldPosition<T, false>;

// A block's threads as teams of `lanes`, a power of two. Team mates are neighbours if ADJACENT, else a block's
// worth of teams apart; either way neighbouring threads should read neighbouring memory.
template <int THREADS, bool ADJACENT> struct Team {
    u32 lanes, teams, lane, item, spacing;
    DEVICE explicit Team(u32 count) : lanes(count), teams(THREADS / count) {
        lane = ADJACENT ? threadIdx.x & (lanes - 1) : threadIdx.x / teams;
        item = blockIdx.x * teams + (ADJACENT ? threadIdx.x / lanes : threadIdx.x & (teams - 1));
        spacing = ADJACENT ? 1 : teams;
    }
};
