//! Only the thread that the scheduler chose can give up the CPU, with a wall or without.

use harness::{Platform, Run};

use crate::layout::{NONE, isolations};

#[test]
fn a_thread_that_was_not_chosen_is_refused_by_the_wall_or_else_by_the_scheduler() {
    for &isolation in isolations(Platform::Linux) {
        let run = Run::profile(r#"app.path = "{tests}/apps/usurper""#, Platform::Linux)
            .set("compartment.scheduler.components=sched")
            .set(&format!("compartment.scheduler.isolation={isolation}"));
        let refusal = if isolation == NONE { "NoSuchThread" } else { "Fault(Invalid)" };
        let expected = format!("Err({refusal})\n").repeat(4)
            + "Ok(())\nOk(true)\nErr(NoSuchThread) Err(AlreadyAdmitted)\n";
        assert_eq!(run.finish().assert_status(0).stdout, expected, "{isolation}");
    }
}
