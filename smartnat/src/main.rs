//! A NAT gateway for Kubernetes that forwards in XDP and TC.

mod compile;
mod dataplane;

fn main() {}
