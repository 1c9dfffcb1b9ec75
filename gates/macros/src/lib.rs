//! The gate attribute and the Cross derive.
