//! Typed calls between Drover agents.
