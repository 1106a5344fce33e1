// Operations across the lanes of a wave. Each lane leaves its operands on its stack and waits for the others.

namespace standin {

template <class T> struct Shuffle {
    T value;
    unsigned source;
    T result;

    static void resolve(void** lanes) {
        for (int lane = 0; lane < warpSize; ++lane) {
            auto* reader = static_cast<Shuffle*>(lanes[lane]);
            if (!reader) continue;
            if (auto* source = static_cast<Shuffle*>(lanes[reader->source % warpSize]))
                reader->result = source->value;
            else
                memset(&reader->result, 0xff, sizeof(T));
        }
    }
};

template <class T> T shuffle(T value, unsigned source, unsigned line) {
    static_assert(sizeof(T) <= 8, "HIP shuffles scalars only");
    Shuffle<T> operands{value, source};
    context.wait(line, Shuffle<T>::resolve, &operands);
    return operands.result;
}

struct Vote {
    bool yes;
    unsigned long long mask;

    static void resolve(void** lanes) {
        unsigned long long mask = 0;
        for (int lane = 0; lane < warpSize; ++lane)
            if (lanes[lane] && static_cast<Vote*>(lanes[lane])->yes) mask |= 1ull << lane;
        for (int lane = 0; lane < warpSize; ++lane)
            if (lanes[lane]) static_cast<Vote*>(lanes[lane])->mask = mask;
    }
};

}  // namespace standin

inline unsigned __lane_id() { return standin::context.lane; }

template <class T> inline T __shfl(T value, int source, int width = warpSize, unsigned line = __builtin_LINE()) {
    return standin::shuffle(value, (__lane_id() & -width) + (source & (width - 1)), line);
}

template <class T> inline T __shfl_xor(T value, int mask, int width = warpSize, unsigned line = __builtin_LINE()) {
    unsigned self = __lane_id(), other = self ^ mask;
    return standin::shuffle(value, other < (self & -width) + width ? other : self, line);
}

template <class T> inline T __shfl_down(T value, unsigned by, int width = warpSize, unsigned line = __builtin_LINE()) {
    unsigned self = __lane_id();
    return standin::shuffle(value, self % width + by < width ? self + by : self, line);
}

template <class T> inline T __shfl_up(T value, unsigned by, int width = warpSize, unsigned line = __builtin_LINE()) {
    unsigned self = __lane_id();
    return standin::shuffle(value, self % width >= by ? self - by : self, line);
}

inline unsigned long long __ballot(int yes, unsigned line = __builtin_LINE()) {
    standin::Vote vote{yes != 0};
    standin::context.wait(line, standin::Vote::resolve, &vote);
    return vote.mask;
}

inline int __any(int yes, unsigned line = __builtin_LINE()) { return __ballot(yes, line) != 0; }
inline int __all(int yes, unsigned line = __builtin_LINE()) { return __ballot(!yes, line) == 0; }
inline void __builtin_amdgcn_wave_barrier(unsigned line = __builtin_LINE()) { __ballot(1, line); }

inline int __builtin_amdgcn_readfirstlane(int value, unsigned line = __builtin_LINE()) {
    return standin::shuffle(value, __builtin_ctzll(__ballot(1, line)), line);
}
