//! Whole-image tests, a module for each topic.

mod audit;
mod backtraces;
mod basics;
mod building;
mod connections;
mod containment;
mod echo;
mod ending;
mod fuzz;
mod gates;
mod launcher;
mod layout;
mod memory;
mod network;
mod posix;
mod recovery;
mod redis;
mod redis_suite;
mod restart;
mod scan;
mod walls;
