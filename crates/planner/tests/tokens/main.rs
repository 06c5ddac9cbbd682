//! Token plans, on pods whose demand and latency the test sets.

mod bed;
mod safety;
mod sizing;
