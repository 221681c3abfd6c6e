//! Drover's tables, the commands that change them, and the Raft log behind them.
