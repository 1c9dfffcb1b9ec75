//! Runs an image and connects it to the host.
