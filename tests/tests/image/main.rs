//! Whole-image tests, a module for each topic.

mod audit;
mod basics;
mod building;
mod connections;
mod echo;
mod ending;
mod gates;
mod launcher;
mod layout;
mod memory;
mod network;
mod posix;
mod redis;
mod redis_suite;
mod scan;
mod walls;
