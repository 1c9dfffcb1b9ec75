//! Fetches and builds upstream C sources.
