//! Whole-image tests, a module for each topic.

mod basics;
mod building;
mod connections;
mod echo;
mod ending;
mod launcher;
mod memory;
mod network;
mod posix;
mod redis;
mod redis_suite;
