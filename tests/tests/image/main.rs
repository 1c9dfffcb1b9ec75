//! Whole-image tests, a module for each topic.

mod audit;
mod backtraces;
mod basics;
mod building;
mod clocks;
mod connections;
mod containment;
mod echo;
mod embed;
mod ending;
mod fuzz;
mod gates;
mod iperf;
mod launcher;
mod layout;
mod memory;
mod network;
mod outbound;
mod posix;
mod recovery;
mod redis;
mod redis_suite;
mod restart;
mod scan;
mod sqlite;
mod walls;
