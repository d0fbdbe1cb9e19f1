//! A gateway's decisions, from the sessions' wishes to the bindings, the plan and the answers.

mod generated;
mod grants;
mod isolation;
mod lab;
mod lifetime;
mod reservations;
mod serving;
