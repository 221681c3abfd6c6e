//! Decides where allocations run, and says why.
