//! Readies the compartment's C library while a gate of a component with C in it runs.

/// The fields of a thread block that differ between one C library and another.
pub type ThreadState = [usize; 3];

// `caisson-c-runtime` defines these, and is in every link unit that can reach them.
#[cfg(caisson)]
unsafe extern "Rust" {
    #[link_name = "caisson.c.enter"]
    safe fn enter() -> ThreadState;
    #[link_name = "caisson.c.leave"]
    safe fn leave(outer: ThreadState);
}

/// While this lives, the running thread may call the compartment's C.
#[cfg(caisson)]
pub struct CCall(ThreadState);

#[cfg(caisson)]
impl CCall {
    #[inline(always)]
    pub fn begin() -> Self {
        Self(enter())
    }
}

#[cfg(caisson)]
impl Drop for CCall {
    #[inline(always)]
    fn drop(&mut self) {
        leave(self.0);
    }
}
