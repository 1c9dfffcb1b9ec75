//! What every isolation backend is given and must produce.
