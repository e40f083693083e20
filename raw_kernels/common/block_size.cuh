// Threads per block, for every kernel that has no reason to differ.
constexpr int THREADS = 256;
