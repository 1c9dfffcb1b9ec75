//! Whole-image tests, a module for each topic.

mod basics;
