//! The words that Drover's libraries share: jobs, nodes, allocations, evaluations and plans.
