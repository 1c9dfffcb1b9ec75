//! A plan's profile, with the defaults that the plan supplies written into it.

use profile::{OnFault, Profile, Sharing};

use super::Plan;
use super::loans::DEFAULT_THRESHOLD_BYTES;

impl Plan {
    /// It gives the same plan. So a heap that is bounded by the machine's memory is left unsaid.
    pub fn expanded_profile(&self) -> Profile {
        let mut profile = self.profile.clone();
        for chosen in &mut profile.compartments {
            let Some(planned) = self.compartments.iter().find(|it| it.name == chosen.name) else {
                continue;
            };
            if !planned.heap_halved && !planned.is_c_program {
                chosen.heap_bytes = Some(planned.heap_bytes);
            }
            chosen.stack_bytes = Some(planned.stack_bytes);
            if planned.has_c {
                chosen.libc_hardening = Some(planned.libc_hardening.clone());
            }
            if chosen.on_fault == OnFault::Restart {
                chosen.max_restarts = Some(planned.max_restarts);
            }
            if chosen.sharing == Sharing::Window {
                chosen.window_threshold_bytes.get_or_insert(DEFAULT_THRESHOLD_BYTES);
            }
        }
        profile
    }
}
