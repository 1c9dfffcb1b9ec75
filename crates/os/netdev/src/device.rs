//! The way to the device's queues: directly behind an IOMMU, and otherwise through the monitor.

use monitor::Error;
use monitor::device::{Descriptor, Offloads, Queue};
use monitor::queues;

use crate::driver::Queues;

pub(crate) struct Device {
    has_asked: bool,
    own: Option<queues::Queues>,
}

impl Device {
    pub const fn new() -> Self {
        Self { has_asked: false, own: None }
    }

    fn own(&mut self) -> Option<&mut queues::Queues> {
        if !self.has_asked {
            self.ask();
        }
        self.own.as_mut()
    }

    #[cold]
    fn ask(&mut self) {
        let has_iommu = monitor::plan().is_some_and(|plan| plan.iommu != 0);
        self.own = has_iommu.then(queues::Queues::take).and_then(Result::ok);
        self.has_asked = true;
    }
}

impl Queues for Device {
    fn submit(&mut self, queue: Queue, buffers: &[Descriptor]) -> Result<usize, Error> {
        match self.own() {
            Some(own) => own.submit(queue, buffers),
            None => monitor::device::submit(queue, buffers),
        }
    }

    fn reap(&mut self, queue: Queue, buffers: &mut [Descriptor]) -> Result<usize, Error> {
        match self.own() {
            Some(own) => Ok(own.reap(queue, buffers)),
            None => monitor::device::reap(queue, buffers),
        }
    }

    fn offload(&mut self, wanted: Offloads) -> Offloads {
        monitor::device::offload(wanted).unwrap_or_default()
    }

    fn note_new_device(&mut self) {
        self.has_asked = false;
    }
}
