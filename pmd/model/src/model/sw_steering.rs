//! What a test of software steering can set and see.

use super::Model;

impl Model {
    /// Makes RDMA reads land as late as a card may. It is off at first, and outlasts a reset.
    ///
    /// A read then holds up its queue pair until a request is posted whose completion covers it,
    /// and one [step](Model::step) completes at most one signalled request of each queue pair. A
    /// write's source is fetched only in that write's turn. So a read that a completion did not
    /// cover can still overwrite what the driver stages after seeing that completion.
    pub fn set_late_reads(&self, late: bool) {
        self.0.lock().device.set_late_reads(late);
    }

    /// Steers these frames, in place of any given before, after each write of steering entries. It is
    /// a violation if one then goes another way than now. None is delivered or counted.
    pub fn watch_steering(&self, frames: Vec<Vec<u8>>) {
        self.0.lock().device.watch_steering(frames);
    }

    /// The bytes of software ICM at an address of the card. What was never written is zero.
    pub fn steering_memory(&self, address: u64, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        let state = self.0.lock();
        state.device.read_steering_memory(address, &mut bytes);
        bytes
    }
}
