//! Whole-image tests.
