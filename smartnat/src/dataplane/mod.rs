//! Loads, attaches and pins the programs, writes their maps, and reads them back.

pub mod report;
