//! Every decision about objects, without I/O.

pub mod plan;
