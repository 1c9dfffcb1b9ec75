//! Turns a profile into a plan, and a plan into an image.
