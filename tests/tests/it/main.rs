//! Every integration test, in one binary so that it is linked once.

mod cli;
mod cluster;
mod lab;
mod packets;
